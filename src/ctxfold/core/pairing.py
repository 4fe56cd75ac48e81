"""Joins each result to its call. Calls are told apart by position, since ids get reused."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Sequence
from operator import attrgetter

from ctxfold.core.items import Call, Item, Unit
from ctxfold.core.ties import LOOK_BACK, Ties


class _Waiting:
    """A unit's unanswered calls, each found in constant time."""

    __slots__ = ("_by_id", "_by_name", "_calls", "_taken")

    def __init__(self, unit: Unit) -> None:
        self._calls, self._taken = unit.unanswered(), set[int]()
        self._by_id: dict[str, deque[Call]] = defaultdict(deque)
        self._by_name: dict[str, deque[Call]] = defaultdict(deque)
        for call in self._calls:
            self._by_id[call.id].append(call)

    def has(self, call_id: str) -> bool:
        return bool(self._by_id.get(call_id))

    def take(self, result: Item) -> Call | None:
        if (call := self._first(self._by_id.get(result.call_id))) or not result.tool:
            return call
        if not self._by_name:
            for call in self._calls:
                self._by_name[call.name].append(call)
        return self._first(self._by_name.get(result.tool))

    def _first(self, calls: deque[Call] | None) -> Call | None:
        while calls:
            if id(call := calls.popleft()) not in self._taken:
                self._taken.add(id(call))
                return call
        return None


class Joiner:
    """Adds arriving items to the last unit, which `finish` then rebuilds once for all of them."""

    __slots__ = ("_added", "_ties", "_transcript", "_units", "_waiting")

    def __init__(self, units: list[Unit], transcript: Sequence[Item], ties: Ties) -> None:
        self._units, self._transcript, self._ties = units, transcript, ties
        self._added: list[Item] = []
        self._waiting: _Waiting | None = None

    def attach(self, item: Item) -> bool:
        """Add `item` to the unit that it belongs to and return True, if there is such a unit."""
        if item.role == "result":
            joins = self._answer(item)
        else:
            joins = self._continues_reply(item) or self._may_answer(item)
            self._waiting = None
        if joins:
            self._added.append(item)
        return joins

    def finish(self) -> None:
        if self._added:
            self._units[-1] = self._units[-1].with_items((*self._units[-1].items, *self._added))
            self._added = []
        self._waiting = None

    def _ends_in_step(self) -> bool:
        return bool(self._units) and self._units[-1].role == "assistant"

    def _open_calls(self) -> _Waiting:
        if self._waiting is None:
            self.finish()
            self._waiting = _Waiting(self._units[-1])
        return self._waiting

    def _continues_reply(self, item: Item) -> bool:
        if item.role != "assistant" or not self._units:
            return False
        before = (self._added or self._units[-1].items)[-1]
        if before.role != "assistant":
            return False
        has_ids = any(call.id != call.name for call in item.calls)  # else equal calls may be meant
        if has_ids and item.calls == before.calls and item.text == before.text:
            item.dropped, item.repair = True, "repeats the message before it and was left out"
        return item.dropped or item.continues

    def _may_answer(self, item: Item) -> bool:
        """Tell whether something that we cannot read may be the result of a waiting call."""
        if not (item.mentions and self._ends_in_step()):
            return False
        self.finish()
        unit = self._units[-1]
        return len(unit.with_items((*unit.items, item)).unanswered()) < len(unit.unanswered())

    def _answer(self, result: Item) -> bool:
        """Find a result's call, and tell whether the result joins the last unit."""
        awaited = self._ties.awaited(result.call_id)
        if self._ends_in_step() and (not awaited or self._open_calls().has(result.call_id)):
            result.answers = self._open_calls().take(result)
        if not result.answers and awaited:
            result.answers = awaited.call or _unseen_call(result)
        if not (result.answers or self._reach_back(result) or self._follow(result)):
            result.dropped = True
            result.repair = f"answers no open call (id {result.call_id!r}) and was left out"
        elif result.answers and result.answers.by_program:
            result.hand_to_program()
        return not result.dropped and self._ends_in_step()

    def _reach_back(self, result: Item) -> bool:
        """Look for the call behind other messages, and make all of them one unit."""
        self.finish()
        units = self._units
        for position in range(len(units) - 1, max(len(units) - LOOK_BACK, 0) - 1, -1):
            unit = units[position]
            if unit.covers:
                break
            if unit.role != "assistant":
                continue
            if call := _Waiting(unit).take(result):
                later = units[position + 1 :]
                if any(not other.note and not other.items[0].dropped for other in later):
                    result.repair = "stood apart from its call and was moved next to it"
                items = [item for other in units[position:] for item in other.items]
                units[position:], result.answers = [unit.with_items(tuple(items))], call
                return True
            # Only replies that came back to back can still be waiting for this result.
            if position == 0 or units[position - 1].items[-1].role != "assistant":
                break
        return False

    def _follow(self, result: Item) -> bool:
        """Accept a result that the provider takes although no call in view waits for one."""
        if result.may_follow and not result.call_id:  # a tool speaks up by itself
            result.answers = _unseen_call(result)
            return True
        for earlier in reversed(self._transcript[-LOOK_BACK:-1]):
            for call in earlier.calls:
                if call.id == result.call_id and not earlier.dropped:
                    return self._follow_call(result, call, earlier)
        if self._ties.may_have_called(result.call_id):
            result.answers, result.stays = _unseen_call(result), True
        return bool(result.answers)

    def _follow_call(self, result: Item, call: Call, reply: Item) -> bool:
        if not (result.may_follow or reply.pending):
            return False
        result.answers = call
        position = bisect_right(self._units, reply.number, key=attrgetter("number")) - 1
        if self._units[position].note:
            result.stranded = True
            result.repair = "came after its call was hidden, and was sent as a quotation"
        else:
            self._ties.bind(reply.number, result.number)
        return True


def _unseen_call(result: Item) -> Call:
    return Call(result.call_id, result.tool or "tool", "")
