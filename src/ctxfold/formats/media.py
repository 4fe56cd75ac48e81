"""Sizes images by their pixels, documents by their pages, and recordings by their seconds.

Encoded length says little: a scanned page of 6 MB costs about as much as one of 60 kB. The rates
are typical ones, and recorded usage corrects them like every other estimate.
"""

from __future__ import annotations

import binascii
import io
import math
from contextlib import suppress
from typing import NamedTuple

from ctxfold.core.items import Json, Media, MediaKind
from ctxfold.core.tokens import IMAGE_TOKENS

_PIXELS_PER_TOKEN = 750
_TOKENS_PER_SECOND = {"audio": 32, "video": 300}
_IMAGE_HEADER_BYTES = 96 * 1024
# Guesses for a file that cannot be read, or that the provider fetches by itself.
_BYTES_PER_SECOND = {"audio": 16_000, "video": 250_000}
_BYTES_PER_PAGE = 100_000
_MOST_GUESSED_PAGES = 20
_GUESSED_SECONDS = 10

Payload = str | bytes
"""A file in base64, or as it is. It is empty if the message only says where the file is."""


class Rates(NamedTuple):
    """What an API's models charge, in tokens."""

    page: int = 2_300
    """Claude and GPT read a PDF's page twice, as text and as a picture."""
    smallest_image: int = 258
    largest_image: int = IMAGE_TOKENS


def measure(kind: MediaKind, payload: Payload, part: Json, rates: Rates) -> Media:
    if kind == "image":
        by_pixels = _image_tokens(decode(payload[:_IMAGE_HEADER_BYTES]))
        tokens = min(max(by_pixels, rates.smallest_image), rates.largest_image)
    elif kind == "document":
        tokens = _pages(decode(payload)) * rates.page
    else:
        tokens = math.ceil(_seconds(kind, decode(payload)) * _TOKENS_PER_SECOND[kind])
    size = len(payload) if isinstance(payload, str) else math.ceil(len(payload) / 3) * 4
    return Media(kind, size, tokens, part)


def decode(payload: Payload) -> bytes:
    """Return a file's bytes, or none if they are not base64. The provider is the judge of that."""
    if isinstance(payload, bytes):
        return payload
    try:
        # Google's SDK writes the alphabet for URLs.
        return binascii.a2b_base64(payload.replace("-", "+").replace("_", "/") + "==")
    except ValueError:
        return b""


# The readers below are imported late, since most conversations have no media. On a damaged file
# they raise errors of many kinds, none of which may fail a request.


def _image_tokens(header: bytes) -> int:
    import imagesize

    with suppress(Exception):
        width, height = imagesize.get(io.BytesIO(header))
        if width > 0 and height > 0:
            return math.ceil(int(width * height) / _PIXELS_PER_TOKEN)
    return IMAGE_TOKENS


def _pages(file: bytes) -> int:
    if file.startswith(b"%PDF"):
        from pypdf import PdfReader

        with suppress(Exception):
            return max(len(PdfReader(io.BytesIO(file)).pages), 1)
    return min(len(file) // _BYTES_PER_PAGE + 1, _MOST_GUESSED_PAGES)


def _seconds(kind: MediaKind, file: bytes) -> float:
    if not file:
        return _GUESSED_SECONDS
    from tinytag import TinyTag

    with suppress(Exception):
        if seconds := TinyTag.get(file_obj=io.BytesIO(file), tags=False).duration:
            return seconds
    return len(file) / _BYTES_PER_SECOND[kind]
