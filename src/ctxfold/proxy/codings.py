"""Undoes HTTP content codings, piece by piece and within a limit on the result."""

from __future__ import annotations

import zlib
from collections.abc import Callable

import brotli
import zstandard

from ctxfold.proxy import limits

_SLICE = 1_024
"""Input is fed in slices this small, so that little is allocated before the limit is checked."""
_DECOMPRESSORS: dict[str, Callable[[], Callable[[bytes], bytes]]] = {
    "gzip": lambda: zlib.decompressobj(zlib.MAX_WBITS | 16).decompress,
    "deflate": lambda: zlib.decompressobj().decompress,
    "zstd": lambda: zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress,
    "br": lambda: _brotli(brotli.Decompressor()),
}


class TooLarge(ValueError):
    """A body passes `limits.BODY_BYTES`."""


class Decoder:
    """Decodes one body. Raises `ValueError` if the coding is unknown or the data is damaged."""

    def __init__(self, coding: str) -> None:
        self._coding, self._size = coding.lower(), 0
        make = _DECOMPRESSORS.get(self._coding)
        self._decompress = make() if make else None

    @property
    def is_identity(self) -> bool:
        return self._coding in ("", "identity")

    def decode(self, data: bytes) -> bytes:
        if self.is_identity:
            return self._counted(data)
        if self._decompress is None:
            raise ValueError(f"the content coding {self._coding!r} is not known")
        slices = (data[start : start + _SLICE] for start in range(0, len(data), _SLICE))
        try:
            return b"".join([self._counted(self._decompress(piece)) for piece in slices])
        except (zlib.error, zstandard.ZstdError, brotli.error) as error:
            raise ValueError(f"the body is not valid {self._coding}") from error

    def _counted(self, data: bytes) -> bytes:
        self._size += len(data)
        if self._size > limits.BODY_BYTES:
            raise TooLarge
        return data


def _brotli(stream: brotli.Decompressor) -> Callable[[bytes], bytes]:
    """Brotli can turn a single slice into gigabytes, so it needs a limit of its own."""
    return lambda data: stream.process(data, output_buffer_limit=limits.BODY_BYTES + 1)
