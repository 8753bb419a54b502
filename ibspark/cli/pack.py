"""`image pack`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Typer

from ibspark.cli import output
from ibspark.cli.help import GroupedCommand
from ibspark.cli.options import Json, Overwrite

app = Typer(
    name="image",
    epilog="Example: ibspark image pack dump.zip board.toml board.img",
    add_completion=False,
    rich_markup_mode=None,
)


@app.callback()
def _image() -> None:
    """Make image files."""


@app.command(cls=GroupedCommand)
def pack(
    dump: Annotated[Path, Argument(metavar="DUMP", help="A backup of the switch.", readable=False)],
    field_map: Annotated[Path, Argument(metavar="MAP", help="Its map, in TOML.", readable=False)],
    file: Annotated[Path, Argument(metavar="FILE", help="The .img to write.", readable=False)],
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Make an InfiniScale III .img from a dump of its EEPROMs and a map of them.

    Example: ibspark -d 8 backup dump.zip
    ibspark image pack dump.zip board.toml board.img
    """
    from ibspark.api.files import pack_image
    from ibspark.cli.inspect import image_lines

    image = pack_image(dump, field_map, file, overwrite=overwrite)
    if json:
        output.say_json(image)
    else:
        output.say(*image_lines(image))
