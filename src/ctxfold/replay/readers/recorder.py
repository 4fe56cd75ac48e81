"""Collects what a reader finds, in the order of the log, into a run of whole steps.

An agent's history is not only appended to: people go back to an earlier prompt, and agents
compact. So entries form a tree, and each request is sent from one place in it.
"""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ctxfold.core.items import Call, Item
from ctxfold.core.usage import Usage
from ctxfold.formats import FORMATS
from ctxfold.formats.base import Malformed
from ctxfold.replay.readers.shapes import Damage, Json
from ctxfold.replay.run import RecordedRun, RecordedStep

MAX_REQUESTS = 10_000
NOTHING_SAID = "(no reply)"
"""Stands for a reply that was billed and left nothing, since no provider takes an empty one."""


@dataclass(eq=False)
class _Exchange:
    """A reply and its results, which a log may give in many pieces."""

    time: float | None
    model: str
    reply_id: str
    pieces: list[Item] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    results: dict[int, Item] = field(default_factory=dict)
    """By the position of the call, since logs reuse ids."""
    usage: Usage | None = None
    is_compaction: bool = False

    @property
    def text(self) -> str:
        return "\n".join(piece.text for piece in self.pieces if piece.text)

    def messages(self) -> list[Item]:
        reasoning = "\n".join(piece.reasoning for piece in self.pieces if piece.reasoning)
        calls = tuple(call for position, call in enumerate(self.calls) if position in self.results)
        if not (self.text or reasoning or calls or self.usage or self.is_compaction):
            return []
        reply = Item(
            "assistant",
            self.text or ("" if calls else NOTHING_SAID),
            reasoning=reasoning,
            calls=calls,
            opaque_tokens=sum(piece.opaque_tokens for piece in self.pieces if piece.signed),
            signed=any(piece.signed for piece in self.pieces),
        )
        return [reply, *self.results.values()]

    def fingerprint(self) -> str:
        identity = self.reply_id or [call.id for call in self.calls] or self.time
        if not (identity and self.usage):
            return ""
        content = ascii([identity, self.usage.prompt, self.text, self.calls])
        return hashlib.blake2b(content.encode(), digest_size=12).hexdigest()


@dataclass(frozen=True, eq=False, repr=False)
class Place:
    """The end of one history: its last entry, and the place before that."""

    before: Place | None
    entry: Item | _Exchange
    serial: int
    """The entry's position in the log."""
    replies: int


class Recorder:
    """A call counts only once its result is seen: without one, the client never ran it."""

    def __init__(self, *, compactions: bool = True) -> None:
        self.model = ""
        """The model of the replies that come next."""
        self.system = ""
        """The system prompt, with any system messages that open the log."""
        self.tools: Sequence[Json] = ()
        self.notices: list[str] = []
        self.left_out = Counter[str]()
        self.place: Place | None = None
        """Where the next entry goes. A reader sets it to go back."""
        self.serial = 0
        """The position of the next entry."""
        self._compactions = compactions
        self._requests: list[tuple[_Exchange, Place]] = []
        self._open_calls: defaultdict[str, list[tuple[_Exchange, int]]] = defaultdict(list)
        self._orphans: list[Item] = []
        self._replying = False
        self._now: float | None = None
        self._last_event: float | None = None

    def at(self, time: float | None) -> None:
        """Date what comes next. Time never runs backward."""
        if time is not None:
            self._now = max(time, self._now or time)

    def sent_at(self, time: float | None) -> None:
        """Date the next request, for a log that says when it left."""
        self.at(time)
        self._last_event = self._now

    def read(self, format: str, message: Json, *, reply_id: str = "") -> None:
        """Add a provider's message. Replies with the same `reply_id` are pieces of one."""
        for item in read_items(format, message):
            if item.role == "assistant":
                self.reply(item, reply_id=reply_id)
            elif item.role == "result":
                self._result(item)
            elif item.role == "system" and not self.serial:
                self.system = "\n".join(filter(None, [self.system, item.text]))
            elif item.text or (item.opaque_tokens and item.role != "system"):
                self._add(item)
                self._replying, self._last_event = False, self._now

    def reply(self, piece: Item, *, reply_id: str = "", joins: bool | None = None) -> None:
        """Add a reply, or a piece of the latest one if it `joins` that."""
        if joins is None:
            joins = self._is_piece(piece, reply_id)
        if not (joins and self._requests):
            self._begin(reply_id)
        exchange = self._requests[-1][0]
        exchange.pieces.append(piece)
        for call in piece.calls:
            self._open_calls[call.id or call.name].append((exchange, len(exchange.calls)))
            is_distinct = call.id and all(call.id != other.id for other in exchange.calls)
            call_id = call.id if is_distinct else f"{call.id or call.name}_{len(exchange.calls)}"
            exchange.calls.append(Call(call_id, call.name, call.arguments))
        self._replying, self._last_event = True, self._now

    def end_reply(self) -> None:
        """Let the next piece begin a new reply, though nothing came between."""
        self._replying = False

    def counted(self, usage: Usage | None) -> None:
        """Take the provider's figures for the latest request."""
        if usage and usage.prompt and self._requests:
            read = min(usage.cache_read, usage.prompt)
            written = min(usage.cache_write, usage.prompt - read)
            self._requests[-1][0].usage = usage._replace(
                cache_read=read,
                cache_write=written,
                cache_write_long=min(usage.cache_write_long, written),
            )

    def forget_counts(self) -> None:
        """Keep only the first request's figures, which show the size of the system prompt."""
        for exchange, _ in self._requests[1:]:
            exchange.usage = None

    def summarised(self, summary: Item, usage: Usage | None = None) -> None:
        """Add the request in which the agent asked for a summary, unless it is the latest."""
        if not (self._compactions and self._requests):
            return
        latest = self._requests[-1][0]
        is_most_of_it = len(latest.text) * 2 > len(summary.text) and latest.text in summary.text
        if latest.calls or not is_most_of_it:
            self.reply(summary, joins=False)
            self.counted(usage)
        self._requests[-1][0].is_compaction = True
        self._replying = False

    def compact(self, summary: Sequence[Item], dropped: Container[int] | None = None) -> None:
        """Put `summary` in place of the entries whose serials are `dropped`; by default, of all."""
        if not self._compactions and self._requests:
            return
        path = list(_back_from(self.place))[::-1]
        self.place, self._replying, waiting = None, False, list(summary)
        for old in path:
            entry = old.entry
            if dropped is None or old.serial in dropped:
                while waiting:
                    self._link(waiting.pop(0), old.serial)
            elif old.before is self.place:
                self.place = old
            elif isinstance(entry, Item) or not entry.is_compaction:
                self._link(entry, old.serial)
        for item in waiting:
            self._add(item)

    def finish(self, name: str, source: str) -> RecordedRun:
        # A quick tool's result is sometimes logged just before its call.
        orphans = sum(not self._answer(result) for result in self._orphans)
        unanswered = sum(map(len, self._open_calls.values()))
        left_out = {"calls with no result": unanswered, "results with no call": orphans}
        left_out.update(self.left_out)
        return RecordedRun(
            name=name,
            source=source,
            system=self.system,
            steps=list(self._steps()),
            tools=[dict(tool) for tool in self.tools],
            notices=self.notices + [f"{what} left out: {n}" for what, n in left_out.items() if n],
        )

    def _is_piece(self, piece: Item, reply_id: str) -> bool:
        if not self._requests:
            return False
        latest = self._requests[-1][0]
        if reply_id and reply_id == latest.reply_id:
            return True
        # Reasoning alone is no reply, so whatever follows it belongs with it.
        only_reasons = not (latest.text or latest.calls or latest.usage)
        return self._replying and (piece.continues or only_reasons)

    def _begin(self, reply_id: str) -> None:
        if len(self._requests) == MAX_REQUESTS:
            raise Damage(f"the run has more than {MAX_REQUESTS:,} requests, the limit for one run")
        # A request leaves when its last input is ready, well before its reply is logged.
        sent = self._now if self._last_event is None else self._last_event
        exchange = _Exchange(sent, self.model, reply_id)
        self._requests.append((exchange, self._add(exchange)))

    def _result(self, result: Item) -> None:
        if not (self._answer(result) or (result.may_follow and self._lengthen(result))):
            self._orphans.append(result)
        self._replying, self._last_event = False, self._now

    def _answer(self, result: Item) -> bool:
        if not (waiting := self._open_calls.get(result.call_id or result.tool)):
            return False
        # An id that comes again names a call of the latest reply, and those are answered in order.
        exchange, position = next(each for each in waiting if each[0] is waiting[-1][0])
        waiting.remove((exchange, position))
        call_id = exchange.calls[position].id
        exchange.results[position] = replace(result, call_id=call_id)
        return True

    def _lengthen(self, more: Item) -> bool:
        """Add a further output to the result that a call of the latest reply already has."""
        results = self._requests[-1][0].results if self._requests else {}
        for position, result in results.items():
            if result.call_id == more.call_id:
                results[position] = replace(result, text=f"{result.text}\n{more.text}")
                return True
        return False

    def _add(self, entry: Item | _Exchange) -> Place:
        self.serial += 1
        return self._link(entry, self.serial - 1)

    def _link(self, entry: Item | _Exchange, serial: int) -> Place:
        replies = (self.place.replies if self.place else 0) + isinstance(entry, _Exchange)
        self.place = Place(self.place, entry, serial, replies)
        return self.place

    def _steps(self) -> Iterator[RecordedStep]:
        messages = {exchange: exchange.messages() for exchange, _ in self._requests}
        lengths: dict[Place | None, int] = {None: 0}
        """For each place in the history as it stands, how many messages lead up to it."""
        length = 0
        for exchange, place in self._requests:
            if not messages[exchange]:
                continue
            new: list[Place] = []
            shared: Place | None = place
            while shared and shared not in lengths:
                new.append(shared)
                shared = shared.before
            while next(reversed(lengths)) is not shared:
                lengths.popitem()
            kept, added = lengths[shared], list[Item]()
            for each in reversed(new):
                added += [each.entry] if isinstance(each.entry, Item) else messages[each.entry]
                lengths[each] = kept + len(added)
            reply, *results = messages[exchange]
            yield RecordedStep(
                kept=kept if kept < length else None,
                inputs=added[: -len(messages[exchange])],
                reply=reply,
                results=results,
                time=exchange.time,
                model=exchange.model,
                usage=exchange.usage,
                is_compaction=exchange.is_compaction,
                fingerprint=exchange.fingerprint(),
            )
            length = lengths[place]


def read_items(format: str, message: Json) -> list[Item]:
    try:
        return FORMATS[format].read(dict(message))
    except Malformed as error:
        raise Damage(str(error)) from error


def _back_from(place: Place | None) -> Iterator[Place]:
    while place:
        yield place
        place = place.before
