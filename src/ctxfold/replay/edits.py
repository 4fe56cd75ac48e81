"""Describes the changes that a strategy made, by the messages that they hid."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ctxfold import Change
from ctxfold.core.refs import message_ref, parse_span, span_ref
from ctxfold.replay.outcome import Edit
from ctxfold.replay.run import Message


def batches(changes: Iterable[Change]) -> list[list[Change]]:
    """Group one request's changes by cause: a fold is one edit, however many notes it leaves."""
    by_cause = defaultdict[str, list[Change]](list)
    for change in sorted(changes, key=lambda change: _numbers(change).start):
        by_cause[change.cause].append(change)
    return list(by_cause.values())


class EditLog:
    """Lists a folded message only under the first edit that hid it, as later ones span it too."""

    def __init__(self, history: Sequence[Message], first_numbered: int) -> None:
        self._history, self._offset = history, first_numbered - 1
        self._folded: set[int] = set()

    def describe(self, request: int, batch: Sequence[Change]) -> Edit:
        spans = [_numbers(change) for change in batch]
        numbers = sorted({number for span in spans for number in span})
        hidden = [number for number in numbers if number not in self._folded]
        self._folded.update(number for span in spans if len(span) > 1 for number in span)
        return Edit(
            request=request,
            cause=batch[0].cause,
            refs=span_ref(numbers[0], numbers[-1]) if numbers else "",
            tokens_before=sum(change.tokens_before for change in batch),
            tokens_after=sum(change.tokens_after for change in batch),
            hidden=[(message_ref(n), self._history[self._offset + n]) for n in hidden],
            hidden_before=len(numbers) - len(hidden),
            shown="\n\n".join(change.text for change in batch if change.text),
        )


def _numbers(change: Change) -> range:
    first, last = parse_span(change.ref) or (1, 0)
    return range(first, last + 1)
