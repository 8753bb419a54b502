"""Field names as people write them."""

import re

_ACRONYM = re.compile(r"\b(guid|gid|lid|lmc|sm|sl|vl|vl15|mtu|fdb|id|io|hoq|rdma|rom)(?=s?\b)")
_KEY = re.compile(r"\b([mpq]) key\b")


def label(name: str) -> str:
    words = _ACRONYM.sub(lambda found: found[1].upper(), name.replace("_", " "))
    words = _KEY.sub(lambda found: f"{found[1].upper()}_Key", words)
    return words[0].upper() + words[1:]
