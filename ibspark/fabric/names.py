"""The node name map of infiniband-diags: lines of `GUID "name"`."""

import re
from pathlib import Path

from ibspark.errors import Code, IbsparkError
from ibspark.files import content_lines, read_text
from ibspark.values import match_guid

_LINE = re.compile(
    r'(?P<guid>[^\s"#]++)\s*+(?:"(?P<quoted>[^"]*+)"|(?P<bare>[^"#“”]*+))\s*+(?:#.*)?'
)


def read_name_map(path: Path) -> dict[int, str]:
    """As in infiniband-diags, the quotes may be left out and a GUID's first name counts."""
    names: dict[int, str] = {}
    for number, line in content_lines(read_text(path)):
        found = _LINE.fullmatch(line)
        if found is None or (guid := match_guid(found["guid"])) is None:
            raise IbsparkError(
                Code.BAD_FILE,
                f'{path}, line {number}: expected a GUID, a space and a "name" in straight quotes.',
            )
        if name := (found["quoted"] or found["bare"] or "").strip():
            names.setdefault(guid, name)
    return names
