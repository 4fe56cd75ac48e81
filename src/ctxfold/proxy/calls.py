"""Ties each MCP call of our tools to the conversation whose model made it.

Few MCP clients name the conversation. So the calls are noted as replies pass, and are found again
by their id or, for clients that send none, by their arguments.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from ctxfold.core.errors import Refused
from ctxfold.core.items import Json
from ctxfold.proxy.agents import Caller
from ctxfold.proxy.replies import RepliedCall

_MOST_CALLS = 1_000
_TURN_SECONDS = 3.0


@dataclass(slots=True, eq=False)
class _Expected:
    conversation: str
    call: RepliedCall
    settled: asyncio.Event = field(default_factory=asyncio.Event)

    def matches(self, name: str, arguments: Json) -> bool:
        return (self.call.name, self.call.arguments) == (name, arguments)


class ExpectedCalls:
    def __init__(self) -> None:
        self._expected: list[_Expected] = []

    async def expect(self, conversation: str, call: RepliedCall, *, has_id: bool) -> None:
        """Note a call before the agent sees it.

        If it will come without its id, it could be taken for an equal call of another
        conversation. So wait a moment for those to be answered first.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_TURN_SECONDS):
                while not has_id and (rival := self._rival(conversation, call)):
                    await rival.settled.wait()
        self._expected.append(_Expected(conversation, call))
        del self._expected[:-_MOST_CALLS]

    def forget(self, conversation: str) -> None:
        """Drop the calls of a conversation that has moved on without making them."""
        self._settle([each for each in self._expected if each.conversation == conversation])

    def claim(self, name: str, arguments: Json, caller: Caller) -> str:
        """Return the conversation that made a call. Never guess between two."""
        if caller.conversation:
            return caller.conversation
        by_id = [each for each in self._expected if each.call.id == caller.call_id]
        equal = [each for each in by_id or self._expected if each.matches(name, arguments)]
        found = equal or by_id
        if not found:
            raise Refused(
                "ctxfold did not see this call in a conversation that it manages, and has hidden "
                "nothing from such a conversation. The tool works only when called directly."
            )
        if len({each.conversation for each in found}) > 1:
            raise Refused(
                "Another conversation has made the very same call, and ctxfold cannot tell which "
                "is yours. Call again with a space added to the end of the ref or query."
            )
        self._settle(found[:1])
        return found[0].conversation

    def _rival(self, conversation: str, call: RepliedCall) -> _Expected | None:
        others = (each for each in self._expected if each.conversation != conversation)
        return next((each for each in others if each.matches(call.name, call.arguments)), None)

    def _settle(self, done: list[_Expected]) -> None:
        for each in done:
            self._expected.remove(each)
            each.settled.set()
