"""Replies, made from their requests."""

from ibspark.layout import Record
from ibspark.mad.packet import MAD_SIZE, PAYLOAD, Method

_GET_REPLY = bytes([Method.GET_REPLY])
_DONE = _GET_REPLY + bytes(2)


def answer(request: bytes, attribute: Record | bytes, status: int = 0) -> bytes:
    """A standard attribute, with zeros after it."""
    data = attribute.raw if isinstance(attribute, Record) else attribute
    parts = (request[:3], _GET_REPLY, status.to_bytes(2), request[6:PAYLOAD], data)
    return b"".join(parts).ljust(MAD_SIZE, b"\0")


def reply(request: bytes, at: int = PAYLOAD, data: bytes = b"") -> bytes:
    """The request sent back with `data` written into it, as vendor MADs are."""
    return b"".join((request[:3], _DONE, request[6:at], data, request[at + len(data) :]))


def refuse(request: bytes, status: int) -> bytes:
    return b"".join((request[:3], _GET_REPLY, status.to_bytes(2), request[6:]))
