"""Every change to what the model sees. An edit holds its final text, so it replays exactly."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

NoteKind = Literal[
    "fold",  # old steps, reduced by code
    "stub",  # only a ref to what it covers
    "block",  # a summary
    "receipt",  # stands for a `compress` call whose summary is now a block
    "purge",  # a failed step without its arguments
    "expansion",  # a block's originals, quoted
    "window",  # opens a window after a reset
    "nudge",
    "reminder",
    "restatement",  # protected text that the host's own compaction dropped
    "native",  # the host's own summary
    "foreign",  # written by a version that we do not know; never touched
]
Cause = Literal[
    "repeat",  # on arrival, before the text was first sent
    "cost",
    "expired",  # the provider's cache had lapsed, so the edit was free
    "window",
    "compress",
    "duplicate",
    "error",
    "summary",
    "reset",
    "person",
    "host",
]


@dataclass(frozen=True, slots=True)
class Note:
    ref: str
    """`b2` for a block, `n7` for any other note."""
    kind: NoteKind
    text: str
    """What the model sees. An empty note sends nothing."""
    summary: str = ""
    """For a block, the summary alone, without its heading and appendices."""
    topic: str = ""
    part_of: str = ""
    """The block that speaks for this note's messages too, or that it expands."""


@dataclass(frozen=True, slots=True)
class Replace:
    """Put one note in place of the units from `first` to `last`, both included."""

    first: str
    last: str
    note: Note
    cause: Cause


@dataclass(frozen=True, slots=True)
class Mask:
    """Replace a result's text, or with None bring the original back."""

    ref: str
    text: str | None
    cause: Cause


@dataclass(frozen=True, slots=True)
class Append:
    note: Note
    cause: Cause


@dataclass(frozen=True, slots=True)
class Restore:
    """Put back the units that a note replaced."""

    ref: str
    cause: Cause


@dataclass(frozen=True, slots=True)
class Remember:
    """Keep state that the model does not see, such as a note file. Empty text forgets it."""

    key: str
    text: str
    append: bool = False


Edit = Replace | Mask | Append | Restore | Remember
