"""The forms of `-d`. What could mean two things is refused, never guessed."""

import re
from typing import NamedTuple

from ibspark.errors import Code, IbsparkError
from ibspark.mad.packet import MAX_HOPS, MAX_UNICAST_LID, Address
from ibspark.values import ALL_ONES, match_guid

_MAX_PORT = 254
_MAX_LENGTH = 1024
_FLAGS = re.IGNORECASE | re.ASCII
_NUMBER = r"0x[0-9a-f]+|[0-9]+"
# mst names its in-band devices /dev/mst/SW_MT47396_Name_lid-0x0008, then maybe ",adapter,port".
_MST_PREFIX = r"(?:/dev/mst/)?(?:(?:sw|ca)_.*_)?"
_MST_SUFFIX = r"(?:,(?P<adapter>[a-z][\w-]*)(?:,(?P<port>[0-9]+))?)?"
_LID = re.compile(rf"{_MST_PREFIX}(?:ib)?lid-(?P<lid>{_NUMBER}){_MST_SUFFIX}", _FLAGS)
_MST_ROUTE = re.compile(rf"{_MST_PREFIX}ibdr-(?P<hops>[0-9]+(?:[.,][0-9]+)*){_MST_SUFFIX}", _FLAGS)
_ROUTE = re.compile(r"[0-9]+(?: *, *[0-9]+)+")


class Parsed(NamedTuple):
    """`place` is an address, a GUID or a description. An mst name may name the local port too."""

    place: Address | int | str
    adapter: str | None = None
    port: int | None = None


def parse_target(target: int | str) -> Parsed:
    if isinstance(target, int):
        if not 0 <= target <= ALL_ONES:
            raise _bad("A number as a target must be a LID or a 64-bit GUID.")
        return Parsed(target if target > 0xFFFF else _lid(target))
    text = target.strip()
    if not 0 < len(text) <= _MAX_LENGTH:
        raise _bad(f"A target has 1 to {_MAX_LENGTH} characters.")
    if (guid := match_guid(text)) is not None:
        is_lid = guid <= 0xFFFF and len(text) < 16
        return Parsed(_lid(guid) if is_lid else guid)
    if re.fullmatch(_NUMBER, text, _FLAGS):
        return Parsed(_lid(parse_number(text, "LID")))
    if _ROUTE.fullmatch(text):
        return Parsed(_route(text))
    if found := _LID.fullmatch(text):
        address = _lid(parse_number(found["lid"], "LID"))
    elif found := _MST_ROUTE.fullmatch(text):
        address = _route(found["hops"])
    else:
        return Parsed(text)
    return Parsed(address, found["adapter"], int(found["port"]) if found["port"] else None)


def parse_number(text: str, what: str) -> int:
    """Decimal or 0x. Other tools read a leading zero as octal, so one is refused if it matters."""
    if text[:2].lower() == "0x":
        return int(text, 16)
    number = int(text)
    if text.startswith("0") and number > 7:
        readings = [f"{what} {number} (decimal)", f"{what} {int(text, 16)} (hexadecimal)"]
        if not {"8", "9"} & set(text):
            readings.append(f"{what} {int(text, 8)} (octal)")
        if int(text, 16) != number:
            raise _bad(f"{text} could be {' or '.join(readings)}.", f"Write {number} or 0x{text}.")
    return number


def unknown_description(text: str) -> IbsparkError:
    """No node has this description; it may have been meant as something else."""
    missing = f"No node has the description {text!r}"
    if re.fullmatch(r"0x\w{7,}|[shr]-[0-9a-f]{12,}|[0-9a-f:]{12,}", text, _FLAGS):
        return _bad(f"{missing}, and it is not a GUID of 16 hexadecimal digits.")
    if re.match(r"ibdr-|[0-9]+[.,]", text, _FLAGS):
        return _bad(f"{missing}, and it is not a route such as 0,1,5.")
    if found := re.match(rf"(?:(?:ib)?lid-|[-+])?({_NUMBER})", text, _FLAGS):
        return _bad(f"{missing}, and it is not a LID. If you mean LID {found[1]}, give just that.")
    return IbsparkError(Code.NOT_FOUND, f"{missing}.")


def _lid(lid: int) -> Address:
    if lid == 0:
        raise IbsparkError(
            Code.NOT_FOUND,
            "ibvsmad: iberror: failed: can't resolve destination port 0\n"
            "No node has LID 0: a switch's LID is that of its port 0, and LIDs start at 1.",
        )
    if lid > MAX_UNICAST_LID:
        raise _bad(f"A node's LID is at most {MAX_UNICAST_LID} ({MAX_UNICAST_LID:#x}).")
    return Address(lid)


def _route(text: str) -> Address:
    first, *hops = (parse_number(hop.strip(), "port") for hop in re.split("[.,]", text))
    if first != 0:
        raise _bad(f"The route {text} must start with 0, which stands for this host.")
    if len(hops) > MAX_HOPS:
        raise _bad(f"A route has at most {MAX_HOPS} hops.")
    for hop in hops:
        if not 1 <= hop <= _MAX_PORT:
            raise _bad(f"The route {text} names port {hop}; ports run from 1 to {_MAX_PORT}.")
    return Address(route=tuple(hops))


def _bad(message: str, next_step: str | None = None) -> IbsparkError:
    return IbsparkError(Code.BAD_TARGET, message, next_step)
