"""What providers refuse, and how they might count, written apart from the product's own view."""

import hashlib
import json
from itertools import pairwise

from support.dialects import PIXEL


def count_tokens(*parts):
    """Count four bytes of JSON as a token, which is not how the product estimates."""
    text = json.dumps(parts, ensure_ascii=False)
    return len(text.encode("utf-8", "surrogatepass")) // 4 + 800 * text.count(PIXEL)


def unmarked(messages):
    """Return messages as a cache sees them: without marks, and with text as one block."""

    def clean(value):
        if isinstance(value, list):
            parts = [clean(child) for child in value]
            only = parts[0] if len(parts) == 1 and isinstance(parts[0], dict) else {}
            return only["text"] if only.keys() == {"type", "text"} else parts
        if isinstance(value, dict):
            return {key: clean(child) for key, child in value.items() if key != "cache_control"}
        return value

    return [clean(message) for message in messages]


def signatures(messages):
    """Return what a thinking block would be signed with after each prefix of the messages."""
    digest, found = hashlib.sha256(), [""]
    for message in unmarked(messages):
        digest.update(json.dumps(message, sort_keys=True).encode())
        found.append(digest.hexdigest()[:16])
    return found


def assert_valid(dialect, messages, *, binds_reasoning=False):
    said = dialect.read(messages)
    _assert_paired(dialect, said)
    if dialect.name == "responses":
        for one, following in pairwise([*said, None]):
            assert not one.thinks or (following and following.role == "assistant"), "lone reasoning"
    if dialect.name == "anthropic":
        _assert_results_lead(messages)
        if binds_reasoning:
            expected = signatures(messages)
            for one in said:
                if one.thinks:
                    signed = messages[one.index]["content"][0]["signature"]
                    assert signed == expected[one.index], f"stale thinking in message {one.index}"


def open_turn_thinks(said):
    """Tell whether the turn in progress begins with thinking; None if there is no such turn."""
    first = None
    for one in said:
        if one.role == "user":
            first = None
        elif one.role == "assistant" and first is None:
            first = one
    return first.thinks if first and said[-1].role == "result" else None


def _assert_paired(dialect, said):
    waiting, before = [], None
    for one in said:
        if one.role == "result":
            assert one.answers in waiting, f"message {one.index} answers no open call"
            if dialect.name == "anthropic" and before.role == "result":
                assert one.index == before.index, "one step's results are in two messages"
            waiting.remove(one.answers)
        else:
            same_reply = before and one.role == before.role == "assistant"
            assert not waiting or (same_reply and dialect.name == "responses"), (
                f"{waiting} have no result before message {one.index}"
            )
            waiting += [call_id for call_id, _, _ in one.calls]
        before = one
    assert not waiting, f"{waiting} have no result"


def _assert_results_lead(messages):
    for message in messages:
        assert message["content"], "empty content"
        if isinstance(message["content"], list):
            is_result = [block["type"] == "tool_result" for block in message["content"]]
            assert is_result == sorted(is_result, reverse=True), "text before a result"
