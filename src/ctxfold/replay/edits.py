"""Describes what a strategy changed, and traces each miss to the change that caused it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ctxfold import Change
from ctxfold.core.items import Item
from ctxfold.core.quoting import whole_text
from ctxfold.core.refs import message_ref, parse_span, span_ref
from ctxfold.replay.outcome import Effect, Quotation, ReplayedEdit


class EditLog:
    """Lists a folded message only under the first edit that hid it, as later ones span it too."""

    def __init__(self, edits: list[ReplayedEdit], *, quotes: bool) -> None:
        self.invented: set[Item] = set()
        """The calls and results of the recalls that the replay added."""
        self._edits, self._quotes = edits, quotes
        self._folded: set[int] = set()
        self._spanning = defaultdict[int, list[ReplayedEdit]](list)
        """By message number: the edits that hid it, or rewrote the note that stands for it."""

    def forget_from(self, number: int) -> None:
        """The history was cut, and the numbers from this one on will name other messages."""
        self._folded = {folded for folded in self._folded if folded < number}
        for later in [each for each in self._spanning if each >= number]:
            del self._spanning[later]

    def add(self, request: int, changes: Iterable[Change], history: Sequence[Item]) -> int:
        """Take one request's changes, and return how many edits they make.

        A fold is one edit, however many notes it leaves.
        """
        batches = defaultdict[tuple[str, Effect], list[Change]](list)
        for change in sorted(changes, key=lambda change: _numbers(change).start):
            batches[change.cause, _effect(change)].append(change)
        for (_, effect), batch in batches.items():
            self._edits.append(self._describe(request, effect, batch, history))
        return len(batches)

    def that_hid(self, number: int, since: int | None) -> ReplayedEdit | None:
        """Return the edit that hid text of a message, which is missing `since` that request."""
        spanning = self._spanning[number]
        in_that_request = (edit for edit in spanning if edit.request == since)
        return next(in_that_request, spanning[0] if spanning else None)

    def quote(self, number: int, history: Sequence[Item]) -> Quotation:
        message = history[number - 1]
        text = whole_text(message) if self._quotes else ""
        return Quotation(
            message_ref(number), _what(number, history), text, message in self.invented
        )

    def _describe(
        self, request: int, effect: Effect, batch: Sequence[Change], history: Sequence[Item]
    ) -> ReplayedEdit:
        spans = [_numbers(change) for change in batch]
        numbers = sorted({number for span in spans for number in span})
        listed = [n for n in numbers if effect != "hid" or n not in self._folded]
        edit = ReplayedEdit(
            number=len(self._edits) + 1,
            request=request,
            cause=batch[0].cause,
            effect=effect,
            refs=span_ref(numbers[0], numbers[-1]) if numbers else "",
            tokens_before=sum(change.tokens_before for change in batch),
            tokens_after=sum(change.tokens_after for change in batch),
            messages=[self.quote(number, history) for number in listed] if self._quotes else (),
            hidden_before=len(numbers) - len(listed),
            shown="\n\n".join(change.text for change in batch if change.text and self._quotes),
        )
        if effect == "hid":
            self._folded.update(number for span in spans if len(span) > 1 for number in span)
            for number in numbers:
                self._spanning[number].append(edit)
        else:
            self._folded.difference_update(numbers)
            for number in numbers:
                self._spanning.pop(number, None)
        return edit


def _effect(change: Change) -> Effect:
    if not change.ref:
        return "added"
    return "gave back" if not change.text and change.tokens_after > change.tokens_before else "hid"


def _numbers(change: Change) -> range:
    first, last = parse_span(change.ref) or (1, 0)
    return range(first, last + 1)


def _what(number: int, history: Sequence[Item]) -> str:
    message = history[number - 1]
    if message.role != "result":
        return "reply" if message.role == "assistant" else f"{message.role} message"
    replies = (history[at] for at in range(number - 2, -1, -1) if history[at].calls)
    names = (call.name for call in next(replies).calls if call.id == message.call_id)
    return f"result of {next(names, 'a call')}"
