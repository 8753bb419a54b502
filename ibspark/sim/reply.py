"""Replies, made from their requests."""

from ibspark.layout import Record
from ibspark.mad.packet import MAD_SIZE, PAYLOAD, Method

_GET_REPLY = bytes([Method.GET_REPLY])


def answer(request: bytes, attribute: Record | bytes, status: int = 0) -> bytes:
    data = attribute.raw if isinstance(attribute, Record) else attribute
    parts = (request[:3], _GET_REPLY, status.to_bytes(2), request[6:PAYLOAD], data)
    return b"".join(parts).ljust(MAD_SIZE, b"\0")


def refuse(request: bytes, status: int) -> bytes:
    return answer(request, request[PAYLOAD:], status)
