"""Turns a file, compressed or not, into text of a bounded size."""

from __future__ import annotations

import codecs
import json
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import zstandard

from ctxfold.replay.readers.shapes import Damage

MAX_BYTES = 256 * 2**20
"""For the file, and again for what it decompresses to."""

GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
FEED_BYTES = 512
"""zstd has no output limit to set, and this much input can already become 16 MB."""


def read_text(path: Path, notices: list[str]) -> str:
    with path.open("rb") as file:
        _require_small(path.stat().st_size, "it is")
        data = file.read(MAX_BYTES + 1)
    _require_small(len(data), "it is")
    if data.startswith(GZIP_MAGIC):
        data, whole = _decompress(data, partial(zlib.decompressobj, wbits=31))
        if not whole:
            raise Damage("the gzip data is cut short", line=data.count(b"\n") + 1)
    elif data.startswith(ZSTD_MAGIC):
        data, whole = _decompress(data, zstandard.ZstdDecompressor().decompressobj)
        if not whole:  # dsh appends a frame for each write, so a crash can tear the last.
            notices.append("the last zstd frame is torn; what it lacks was passed over")
    try:
        # An incremental decoder holds back a character that a torn last line cut in two.
        return codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Damage(f"this is not {error.encoding.upper()} text", line=line) from error


def _decompress(data: bytes, new_frame: Callable[[], Any]) -> tuple[bytes, bool]:
    """Return what all the frames hold, and whether the last one is whole."""
    output = bytearray()
    frame, position = new_frame(), 0
    while position < len(data):
        if frame.eof:
            frame = new_frame()
        chunk = data[position : position + FEED_BYTES]
        try:
            output += frame.decompress(chunk)
        except (zlib.error, zstandard.ZstdError) as error:
            line = output.count(b"\n") + 1
            raise Damage(f"the compressed data is damaged ({error})", line=line) from error
        _require_small(len(output), "it decompresses to")
        position += len(chunk) - len(frame.unused_data)
    return bytes(output), frame.eof


def _require_small(size: int, subject: str) -> None:
    if size > MAX_BYTES:
        raise Damage(f"{subject} more than {MAX_BYTES // 2**20} MB, the limit for one log")
