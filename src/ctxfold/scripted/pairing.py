"""The rule that every provider has: each call is answered once, before anything else is said."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ctxfold.scripted.exchange import Turn


def pairing_error(turns: Sequence[Turn], *, splits_replies: bool = False) -> str | None:
    """Say what is wrong, if anything. With `splits_replies`, calls may span assistant turns."""
    waiting: list[str | None] = []
    running: set[str | None] = set()
    by_place: dict[str | None, str | None] = {}
    """Gemini's responses may leave the id out, and are then named as in "read#1"."""
    previous_role, has_unseen_calls = "", False
    for position, turn in enumerate(turns):
        has_unseen_calls |= turn.role == "reference"
        for result in turn.results:
            answered = result.id if result.id in waiting else by_place.get(result.id)
            if answered in waiting:
                waiting.remove(answered)
            elif result.id not in running and not has_unseen_calls:
                return f"messages.{position}: the result {result.id} answers no open tool call"
            (running.add if result.more_may_follow else running.discard)(result.id)
        same_reply = splits_replies and turn.role == previous_role == "assistant"
        if waiting and turn.role not in ("tool", "reference") and not same_reply:
            return f"messages.{position}: the tool calls {waiting} have no result"
        counts = Counter[str]()
        for call in turn.calls:
            counts[call.name] += 1
            by_place[f"{call.name}#{counts[call.name]}"] = call.id
            if call.id in waiting:
                return f"messages.{position}: the tool call id {call.id} is repeated"
            (running.add if call.is_async else waiting.append)(call.id)
        previous_role = turn.role
    return f"the tool calls {waiting} have no result" if waiting else None


def alternation_error(turns: Sequence[Turn]) -> str | None:
    """The check in Mistral's chat templates, which pass over tool calls and their results."""
    spoken = [turn.role for turn in turns if turn.role != "tool" and not turn.calls]
    spoken = spoken[1:] if spoken[:1] == ["system"] else spoken
    if any(role != ("user", "assistant")[n % 2] for n, role in enumerate(spoken)):
        return "After the optional system message, conversation roles must alternate user/assistant"
    return None
