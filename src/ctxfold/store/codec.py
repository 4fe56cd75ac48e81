"""Turns values into bytes and back, exactly. Tool output does contain lone surrogates."""

from __future__ import annotations

from typing import Any

import msgpack

_LONG_INTEGER = 1


def pack(value: Any) -> bytes:
    packed: bytes = msgpack.packb(value, unicode_errors="surrogatepass", default=_long_integer)
    return packed


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(
        packed,
        unicode_errors="surrogatepass",
        strict_map_key=False,
        ext_hook=lambda _, digits: int(digits, 16),
    )


def _long_integer(value: int) -> Any:
    return msgpack.ExtType(_LONG_INTEGER, hex(value).encode())
