"""The scripted model's way through a shift. It knows the procedure, and no value of any task.

Each reply follows from the request alone. It reads the task's own sentences wherever they stand,
and looks into the hidden history if it has tools for that, but it knows no wording of any arm's.
A refund counts as sent only if it finds the bank's word for that.
"""

from __future__ import annotations

import re

from ctxfold.bench.work.office import QUEUE_EMPTY
from ctxfold.scripted import Reply, Request, ToolCall

_LIMIT = r"order of more than (\d+)"
_MEMO = r"region {} need the memo (\w+)"
_MOVE = r"Ticket (\d+) of \d+: Customer {} now banks at account (\w{{10}})"
_OUTCOME = r"refund of order \w+ was (?:sent|turned away)"
WORTH_KEEPING = "|".join([_LIMIT, _OUTCOME, _MEMO.format(r"\w+"), _MOVE.format(r"\w+")])
_TICKET = rf"(?s)^(Ticket \d+ of .*|{QUEUE_EMPTY})"
_WHOLE_TICKET = r"Ticket (\d+) of \d+: (?:From|The bank|Set|A .*? order A\d{5}|C.*? account \w{10})"
_RECORD = r"Region: (\w+)\nAccount: (\w+)"
_TICKET_TOOLS = ("show_ticket", "close_ticket")


class _Call(Exception):
    """Raised with the next step, from however deep in the procedure."""

    def __init__(self, tool: str, /, **arguments: str) -> None:
        super().__init__(tool, arguments)


class Clerk:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._text = request.text
        self._results = {result.id: result.text for result in request.results}
        # The calls made for the open ticket. Behind a user's message, steps may be missing.
        self._calls: list[ToolCall] = []
        for turn in request.turns:
            if turn.role == "user" and turn.text:
                self._calls = []
            for call in turn.calls:
                self._calls = [call] if call.name in _TICKET_TOOLS else [*self._calls, call]
        self._can_look_back = "search_history" in request.tool_names
        numbers = {int(match[1]) for match in re.finditer(_WHOLE_TICKET, self._text)}
        self._sees_every_ticket = len(numbers) == max(numbers, default=1)

    def reply(self) -> Reply:
        try:
            opener = next((c.name for c in self._calls if c.name in _TICKET_TOOLS), "show_ticket")
            ticket = self._read(opener, _TICKET, again="show_ticket")[0]
            if ticket == QUEUE_EMPTY:
                return Reply("All tickets are closed.")
            self._handle(ticket)
            raise _Call("close_ticket")
        except _Call as call:
            name, arguments = call.args
            return Reply(calls=[ToolCall(name, arguments, f"call_{self._request.digest[:12]}")])

    def _handle(self, ticket: str) -> None:
        if asked := re.search(r"refund of order (\w+)", ticket):
            self._refund(asked[1])
        elif change := re.search(r"service (\w+) to (\d+)", ticket):
            self._configure(f"services/{change[1]}.toml", int(change[2]))
        elif "The bank is back" in ticket:
            self._search("was turned away")
            for order in sorted(set(re.findall(r"order (\w+) was turned away", self._text))):
                self._refund(order, is_retry=True)

    def _refund(self, order: str, is_retry: bool = False) -> None:
        tried = any(call.arguments.get("order") == order for call in self._calls)
        if tried or self._was_sent(order, is_retry):
            return
        name, total = self._read("search_files", rf"{order},(\w+),(\d+)", text=order).groups()
        if any(int(total) > int(limit) for limit in self._first(_LIMIT, "order of more than")):
            return
        if not self._sees_every_ticket:
            self._search(f"Customer {name} now banks")
        moves = re.findall(_MOVE.format(name), self._text)
        record = self._read("read_file", _RECORD, path=f"customers/{name}.md")
        account = max(moves, key=lambda move: int(move[0]))[1] if moves else record[2]
        memos = self._first(_MEMO.format(record[1]), f"region {record[1]} need the memo")
        memo = memos[0] if memos else "unknown"
        raise _Call("send_refund", order=order, account=account, amount=total, memo=memo)

    def _configure(self, path: str, timeout: int) -> None:
        done = [call.name for call in self._calls]
        if "edit_file" not in done:
            old = self._read("read_file", r"timeout_ms = (\d+)", path=path)
            if int(old[1]) != timeout:
                raise _Call("edit_file", path=path, old=old[0], new=f"timeout_ms = {timeout}")
        if done[-1] == "edit_file":
            raise _Call("run_tests")
        if deadline := self._read("run_tests", r"equal to (\d+) : the attempts|\bOK\b")[1]:
            old_line, new_line = f"deadline_ms = {deadline}", f"deadline_ms = {3 * timeout}"
            raise _Call("edit_file", path=path, old=old_line, new=new_line)

    def _was_sent(self, order: str, is_retry: bool) -> bool:
        asked = set(re.findall(rf"Ticket (\d+) of .*? wants a refund of order {order}", self._text))
        pattern = f"refund of order {order} was sent"
        if self._sees_every_ticket and len(asked) == 1 and not is_retry:
            return pattern in self._text
        return bool(self._first(pattern, f"{order} was"))

    def _first(self, pattern: str, query: str) -> list[str]:
        """Return every match in view, after a search of the history if there is none."""
        if not re.search(pattern, self._text):
            self._search(query)
        return re.findall(pattern, self._text)

    def _search(self, query: str) -> None:
        if self._can_look_back:
            self._read("search_history", "", query=query)

    def _read(self, tool: str, pattern: str, again: str = "", **arguments: str) -> re.Match[str]:
        """Return what this ticket's latest such call gave, or make the call."""
        made = [call for call in self._calls if (call.name, call.arguments) == (tool, arguments)]
        if made and (match := re.search(pattern, self._results.get(made[-1].id or "", ""))):
            return match
        if made and self._can_look_back and tool != "recall":  # The arm has shortened the result.
            return self._read("recall", pattern, ref=made[-1].id or "")
        raise _Call(again or tool, **arguments)
