"""The parts of a request, and how those that were sent are matched with those that were planned."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal

from ctxfold.core.items import Item
from ctxfold.core.quoting import speaker

State = Literal["unchanged", "shortened", "replaced", "added", "left out", "repaired"]
Key = int | str


@dataclass(frozen=True, slots=True)
class ExplainedEdit:
    request: int
    """The first that it applied to."""
    what: str
    why: str
    first: int
    """The number of the first message that it touched or followed."""
    last: int
    hides: bool


@dataclass(slots=True)
class Stretch:
    """A part of the request, and the part of the history that it stands for."""

    state: State
    title: str
    speaker: str
    originals: list[Item]
    seen: list[Item] = field(default_factory=list)
    edits: list[ExplainedEdit] = field(default_factory=list)
    repair: str = ""

    @property
    def tokens(self) -> tuple[int, int]:
        """In the history, and in the request."""
        return sum(i.tokens for i in self.originals), sum(i.tokens for i in self.seen)

    def reasons(self) -> list[str]:
        said = [f"Since request {e.request:,}, because {e.why}." for e in self.edits]
        return said + [f"Repaired: {self.repair}."] * bool(self.repair)


def in_sent_order(
    planned: list[Stretch], planned_keys: list[Key], sent: list[Item], sent_keys: list[Key]
) -> Iterator[Stretch]:
    """Give each sent item to the planned stretch with its key, or else to those in its place."""
    steps = SequenceMatcher(None, planned_keys, sent_keys).get_opcodes()
    differences = [step[1:] for step in steps if step[0] != "equal"]
    unmatched: dict[Key, list[int]] = defaultdict(list)
    for start, end, _, _ in differences:
        for index in range(start, end):
            unmatched[planned_keys[index]].append(index)
    moved_from = {
        at: places.pop(0)
        for _, _, start, end in differences
        for at in range(start, end)
        if (places := unmatched[sent_keys[at]])
    }
    moved = set(moved_from.values())
    for tag, start, end, sent_start, sent_end in steps:
        here = [planned[index] for index in range(start, end) if index not in moved]
        for is_moved, group in groupby(range(sent_start, sent_end), moved_from.__contains__):
            run = list(group)
            items = [sent[at] for at in run]
            if is_moved:
                yield from (_moved(planned[moved_from[at]], sent[at]) for at in run)
                continue
            if len(here) != len(items):
                yield _repaired(here, items)
            for stretch, item in zip(here, items, strict=True) if len(here) == len(items) else ():
                stretch.seen = [item]
                is_as_planned = tag == "equal" and not (stretch.repair and not stretch.edits)
                yield stretch if is_as_planned else _repaired([stretch], [item])
            here = []
        if here:
            yield _repaired(here, [])


def _moved(stretch: Stretch, item: Item) -> Stretch:
    stretch.seen = [item]
    if stretch.state == "unchanged":
        stretch.state = "repaired"
        stretch.repair = stretch.repair or "it was moved to a place where the provider accepts it"
    return stretch


def _repaired(planned: list[Stretch], seen: list[Item]) -> Stretch:
    """Return one stretch for parts that went out otherwise than the edits alone would give."""
    originals = [item for stretch in planned for item in stretch.originals]
    if any(item.recalls for item in originals) or (not planned and seen[0].media):
        why = "the recalled images or files were attached"
    elif len(planned) == 1 and planned[0].state == "unchanged" and originals[0].signed:
        why = "its reasoning was left out, because the provider would have rejected it"
    else:
        why = "the provider would not have accepted the request otherwise"
    return Stretch(
        "repaired",
        ", ".join(stretch.title for stretch in planned),
        planned[0].speaker if planned else speaker(seen[0]),
        originals,
        seen,
        [edit for stretch in planned for edit in stretch.edits],
        "; ".join(filter(None, (stretch.repair for stretch in planned))) or why,
    )
