"""The rule that every provider has: each call is answered once, before anything else is said."""

from __future__ import annotations

from collections.abc import Sequence

from ctxfold.scripted.exchange import Turn


def pairing_error(turns: Sequence[Turn], *, splits_replies: bool = False) -> str | None:
    """Say what is wrong, if anything. With `splits_replies`, calls may span assistant turns."""
    waiting: list[str | None] = []
    previous_role = ""
    for position, turn in enumerate(turns):
        for result in turn.results:
            if result.id not in waiting:
                return f"messages.{position}: the result {result.id} answers no open tool call"
            waiting.remove(result.id)
        same_reply = splits_replies and turn.role == previous_role == "assistant"
        if waiting and turn.role != "tool" and not same_reply:
            return f"messages.{position}: the tool calls {waiting} have no result"
        for call in turn.calls:
            if call.id in waiting:
                return f"messages.{position}: the tool call id {call.id} is repeated"
            waiting.append(call.id)
        previous_role = turn.role
    return f"the tool calls {waiting} have no result" if waiting else None
