"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

_TARGET_HELP = "A LID, GUID, directed route (0,1,5) or description."
_IMAGE_HELP = "A firmware image, an archive, or a folder of them."

Device = Annotated[str, Option("-d", "--device", metavar="TARGET", help=_TARGET_HELP)]
MaybeDevice = Annotated[str | None, Option("-d", "--device", metavar="TARGET", help=_TARGET_HELP)]
ImageFile = Annotated[
    Path, Option("-i", "-I", "--image", metavar="FILE", help=_IMAGE_HELP, readable=False)
]
MaybeImageFile = Annotated[
    Path | None, Option("-i", "-I", "--image", metavar="FILE", help=_IMAGE_HELP, readable=False)
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the plan and change nothing.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")]
Timeout = Annotated[
    int, Option("--timeout", metavar="SECONDS", min=1, help="How long a restart may take.")
]
ClearLock = Annotated[
    bool,
    Option("--clear-lock", "-clear_semaphore", help="Break a lock that a dead program left."),
]
