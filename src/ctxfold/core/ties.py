"""Which messages stay or leave together although they are in different units.

A *tie* joins a call to results that come replies later. While it is open, none of its messages
may leave; once it is closed, one note may replace them all, and no note may replace only some.
A message that must stay for good has a tie of its own that never closes.

The provider is *busy* from the start to the end of work of its own: a server tool, an approval, a
program. Every message in between joins that tie, so nothing of ours comes to stand inside it. An
asynchronous call ties only itself and its results: the provider takes any message in between, and
a job that runs for the whole session must not stop every fold.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ctxfold.core.items import ANY_ID, Call, Item

LOOK_BACK = 2_000
"""How many messages are searched for one that a new message names by its id."""


class Tie(NamedTuple):
    first: int
    last: int
    """The numbers of its first and its last message so far."""
    is_open: bool
    call: Call | None = None
    """The call that further results answer."""


@dataclass(slots=True)
class Ties:
    _ties: list[Tie] = field(default_factory=list)
    _by_id: dict[str, int] = field(default_factory=dict)
    """The newest tie of each id, as an index into `_ties`."""
    _by_message: dict[int, tuple[int, ...]] = field(default_factory=dict)
    _running: dict[str, int] = field(default_factory=dict)
    """The work that the provider is busy with, and the step that last took part in each."""
    _mentioned: set[str] = field(default_factory=set)
    """The ids within messages that we do not understand."""

    def __bool__(self) -> bool:
        return bool(self._ties)

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def copy(self) -> Ties:
        return Ties(
            self._ties.copy(),
            self._by_id.copy(),
            self._by_message.copy(),
            self._running.copy(),
            self._mentioned.copy(),
        )

    def of(self, number: int) -> Sequence[Tie]:
        indices = self._by_message.get(number)
        return [self._ties[index] for index in indices] if indices else ()

    def awaited(self, call_id: str) -> Tie | None:
        """Return the open tie of a call, if there is one."""
        index = self._by_id.get(call_id)
        return self._ties[index] if index is not None and self._ties[index].is_open else None

    def may_have_called(self, call_id: str) -> bool:
        """Tell whether something that we cannot read may hold a call with this id."""
        return call_id in self._mentioned or ANY_ID in self._mentioned

    def bind(self, first: int, last: int) -> None:
        """Tie two messages to each other."""
        self._join(self._start(first, is_open=False), last)

    def take(self, item: Item, step: int, transcript: Sequence[Item]) -> None:
        """Note what the newest message opens, closes and holds."""
        if self._running:
            self._go_on(item, step)
        for name in item.opens:
            self._open(name, item.number)
            self._running[name] = step
        for name in item.closes:
            self._close(name, item.number)
        if item.pending:
            for call in (item.answers,) if item.answers else item.calls:
                self._open(call.id, item.number, call)
        elif item.answers and self._by_id and self.awaited(item.answers.id):
            self._close(item.answers.id, item.number)
        if item.cites:
            self._cite(item, transcript)
        if item.stays:
            self._keep(item, transcript)

    def _go_on(self, item: Item, step: int) -> None:
        """Work counts as given up once the user speaks, or a whole reply has ignored it.

        What is tied so far then stays, in case the work is finished later after all.
        """
        for name, last_step in list(self._running.items()):
            if item.role == "user" or step > last_step + 1:
                del self._running[name]
            else:
                self._join(self._by_id[name], item.number)

    def _cite(self, item: Item, transcript: Sequence[Item]) -> None:
        """Only the source joins the tie: a reply may leave without what it cites."""
        wanted = set(item.cites).difference(item.sources)
        for earlier in reversed(transcript[-LOOK_BACK:-1] if wanted else ()):
            if not wanted.isdisjoint(earlier.sources):
                wanted.difference_update(earlier.sources)
                index = self._start(earlier.number, is_open=False)
                self._ties[index] = self._ties[index]._replace(last=item.number)
                if not wanted:
                    return

    def _keep(self, item: Item, transcript: Sequence[Item]) -> None:
        """Hold a message for good, and with it those that it names by their ids."""
        kept = self._start(item.number, is_open=True)
        if names := set(item.mentions) - {item.native_id, ANY_ID}:
            for earlier in transcript[-LOOK_BACK:-1]:
                if earlier.native_id in names or any(c.id in names for c in earlier.calls):
                    self._join(kept, earlier.number)
        self._mentioned.update(item.mentions)

    def _open(self, name: str, number: int, call: Call | None = None) -> None:
        if self.awaited(name):
            self._join(self._by_id[name], number)
        else:
            self._by_id[name] = self._start(number, is_open=True, call=call)

    def _close(self, name: str, number: int) -> None:
        self._running.pop(name, None)
        if (index := self._by_id.get(name)) is None:
            self._start(number, is_open=True)  # its start is in something that we cannot see
        else:
            self._join(index, number)
            self._ties[index] = self._ties[index]._replace(is_open=False)

    def _start(self, number: int, *, is_open: bool, call: Call | None = None) -> int:
        self._ties.append(Tie(number, number, is_open, call))
        self._join(len(self._ties) - 1, number)
        return len(self._ties) - 1

    def _join(self, index: int, number: int) -> None:
        tie = self._ties[index]
        self._ties[index] = tie._replace(last=max(tie.last, number))
        if index not in (indices := self._by_message.get(number, ())):
            self._by_message[number] = (*indices, index)
