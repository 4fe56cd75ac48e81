"""The one token estimate. It needs no vocabulary, and recorded usage corrects it."""

from __future__ import annotations

import string
from zlib import adler32

MESSAGE_TOKENS = 4
"""What a provider adds around each message."""
IMAGE_TOKENS = 1_600
"""Providers scale an image down to about this, whatever its size in bytes."""

_IS_DENSE = bytes(chr(byte) not in string.ascii_lowercase + " " for byte in range(256))
_LONGEST_SUM = 65_000
_PER_WORD_BYTE = 0.19
_PER_DENSE_BYTE = 0.6  # digits, capitals and punctuation rarely merge: JSON, hashes, tables
_PER_WIDE_BYTE = 0.28  # a CJK character is three of these


def estimate(text: str) -> int:
    """Return about how many tokens `text` takes."""
    narrow = text.encode("ascii", "ignore")
    dense = _ones(narrow.translate(_IS_DENSE))
    tokens = (len(narrow) - dense) * _PER_WORD_BYTE + dense * _PER_DENSE_BYTE
    if len(narrow) < len(text):
        tokens += (len(text.encode("utf-8", "surrogatepass")) - len(narrow)) * _PER_WIDE_BYTE
    return int(tokens + 0.99)


def prefix_length(text: str, tokens: int) -> int:
    """Return the length of a long start of `text` that takes at most `tokens`."""
    length = min(len(text), int(max(tokens, 0) / _PER_WORD_BYTE))
    while length and (size := estimate(text[:length])) > tokens:
        length = min(length - 1, length * tokens // size)
    return length


def _ones(flags: bytes) -> int:
    """Count the bytes that are 1, where all others are 0.

    The low half of an Adler checksum is the sum of the bytes, as long as that stays below 65,521.
    It takes a quarter of the time of `bytes.count`.
    """
    return adler32(flags, 0) & 0xFFFF if len(flags) < _LONGEST_SUM else flags.count(1)
