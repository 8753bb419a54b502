"""`sim`: create, change and serve simulator folders."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from ibspark.cli import output
from ibspark.cli.help import GroupedCommand
from ibspark.cli.options import Json
from ibspark.errors import Code, IbsparkError

if TYPE_CHECKING:
    from ibspark.sim.fabric import SimFabric
    from ibspark.sim.node import SimNode

app = Typer(
    name="sim",
    help="Create, change and serve simulated fabrics.",
    epilog="Example: ibspark sim create lab && ibspark --sim lab -d 8 query",
    add_completion=False,
    rich_markup_mode=None,
)

# Neither ibspark nor OpenSM may mix a simulated fabric into the host's own journal or key files.
_STATE_VARIABLES = ("IBSPARK_STATE_DIR", "IBSPARK_LOCK_DIR", "OSM_CACHE_DIR", "OSM_TMP_DIR")

Folder = Annotated[Path, Argument(metavar="DIR", help="The simulator folder.", readable=False)]
Nodes = Annotated[
    list[str] | None,
    Option("-d", "--device", metavar="LID_OR_GUID", help="A node; by default, every switch."),
]


@app.command(cls=GroupedCommand)
def create(
    folder: Folder,
    chip: Annotated[
        list[str] | None,
        Option("--chip", metavar="NAME", help="is3, is4, switchx, ..., quantum2, or all."),
    ] = None,
    topology: Annotated[
        Path | None,
        Option("--topology", metavar="FILE", help="Saved ibnetdiscover output.", readable=False),
    ] = None,
    fat_tree: Annotated[
        int | None, Option("--fat-tree", metavar="LEAVES", help="A tree of the chips in turn.")
    ] = None,
    code_size: Annotated[
        int | None,
        Option("--code-size", metavar="N", min=256, max=8 << 20, help="Bytes of sample code."),
    ] = None,
    option: Annotated[
        list[str] | None, Option("--option", metavar="NAME=VALUE", help="A chip option.")
    ] = None,
    no_sm: Annotated[bool, Option("--no-sm", help="No subnet manager, so no LIDs.")] = False,
    json: Json = False,
) -> None:
    """Make a simulated fabric, with sample firmware to burn. By default: one InfiniScale III.

    Example: ibspark sim create lab --fat-tree 4 --chip quantum --chip switchib2
    """
    from ibspark.sim import build, store
    from ibspark.sim.settings import split_pairs

    store.check_unused(folder)
    given = [name.strip().lower() for names in chip or () for name in names.split(",")]
    chips = [name for one in given for name in (build.ALL_CHIPS if one == "all" else [one])]
    options: dict[str, Any] = _chip_options(split_pairs(option or ()))
    options |= {"sm": not no_sm, **({"code_size": code_size} if code_size else {})}
    if topology is not None:
        if chips or fat_tree is not None:
            raise IbsparkError(Code.USAGE, "--topology goes with neither --chip nor --fat-tree.")
        fabric = build.from_topology(topology, **options)
    elif fat_tree is not None:
        fabric = build.fat_tree(fat_tree, chips=chips or build.ALL_CHIPS, **options)
    elif len(chips) > 1:
        fabric = build.fat_tree(len(chips), chips=chips, **options)
    else:
        fabric = build.note_fabric(*chips, **options)
    images = store.create(folder, fabric, as_in_note=not (chips or topology or fat_tree))

    switches, others = len(fabric.switches), len(fabric.nodes) - len(fabric.switches)
    if json:
        output.say_json({"folder": folder, "switches": switches, "hosts": others, "images": images})
        return
    summary = [("Simulated fabric", folder), ("Switches", switches), ("Hosts", others)]
    output.say(*output.fields([*summary, *(("Sample firmware", image) for image in images)]))
    output.hint(f"Next: ibspark --sim {folder} switches")


def _chip_options(texts: dict[str, str]) -> dict[str, Any]:
    from ibspark.sim.chips.options import parse_option

    if "image" in texts:
        raise IbsparkError(Code.USAGE, "image is for the Python API.", "Burn the image instead.")
    return {name: parse_option(name, text) for name, text in texts.items()}


@app.command("exec", cls=GroupedCommand)
def execute(
    folder: Folder,
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="What to run.")],
    latency: Annotated[
        int,
        Option("--latency", metavar="MICROSECONDS", min=0, max=10**6, help="Added to each MAD."),
    ] = 0,
) -> int:
    """Run any program that uses libibumad on the simulated fabric. Its exit status is ours.

    Example: ibspark sim exec lab -- ibnetdiscover
    """
    from ibspark.sim import store
    from ibspark.sim.server import run_under

    state = str(folder.resolve() / store.STATE_FOLDER)
    with store.opened(folder, real_time=True) as fabric:
        output.hint(f"[simulated fabric: {folder}]")
        environment = dict.fromkeys(_STATE_VARIABLES, state)
        return run_under(fabric, command, latency=latency / 1e6, env=environment)


@app.command("set", cls=GroupedCommand)
def set_values(
    folder: Folder,
    pairs: Annotated[
        list[str] | None, Argument(metavar="[NAME=VALUE]...", help="With none, list them.")
    ] = None,
    device: Nodes = None,
    json: Json = False,
) -> None:
    """Set faults of the fabric, settings of its nodes, and options of its chips.

    Example: ibspark sim set lab lose_replies=1% seed=7
             ibspark sim set lab -d 8 drop_link=16 at=500 seconds=3
    """
    from ibspark.sim import settings, store

    texts = settings.split_pairs(pairs or ())
    with store.opened(folder) as fabric:
        nodes = _chosen(fabric, device)
        settings.change(fabric, nodes, texts)
        rows = [row for row in settings.listing(fabric, nodes[0]) if row.name in texts or not texts]
    if json:
        output.say_json({"settings": rows})
    elif not texts:
        output.hint(f"Values for a node or a chip are those of {nodes[0].description!r}.")
        for name, value, meaning in rows:
            shown = {True: "on", False: "off"}[value] if isinstance(value, bool) else value
            output.say(f"{name}={'' if shown is None else output.cell(shown)}", f"    {meaning}")


@app.command("power-cycle", cls=GroupedCommand)
def power_cycle(folder: Folder, device: Nodes = None, json: Json = False) -> None:
    """Cut and restore the power of switches, and say whether each one boots.

    Example: ibspark sim power-cycle lab -d 8
    """
    from ibspark.sim import store

    with store.opened(folder) as fabric:
        switches = _chosen(fabric, device)
        if not all(node.is_switch for node in switches):
            raise IbsparkError(Code.NOT_A_SWITCH, "Only a switch can be power-cycled.")
        for switch in switches:
            switch.power_cycle()
    rows = [
        {
            "lid": switch.lid or None,
            "node_guid": switch.guid,
            "boots": switch.chip.running,
            "fw_version": switch.chip.fw_version if switch.chip.running else None,
        }
        for switch in switches
    ]
    if json:
        output.say_json({"switches": rows})
        return
    cells = (
        (row["lid"], row["node_guid"], row["fw_version"] or "nothing: it is dead")
        for row in output.plain(rows)
    )
    output.say(*output.table(("lid", "node guid", "boots"), cells))


def _chosen(fabric: "SimFabric", targets: list[str] | None) -> list["SimNode"]:
    from ibspark.sim.settings import find_node

    return [find_node(fabric, target) for target in targets] if targets else fabric.switches
