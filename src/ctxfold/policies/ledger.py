"""The text that stands for folded steps: the assistant's words, and its calls with their refs."""

from __future__ import annotations

from collections.abc import Sequence

from ctxfold.core.items import Item
from ctxfold.core.quoting import describe_call, heading
from ctxfold.core.refs import span_ref


def ledger(originals: Sequence[Item]) -> str:
    lines = [heading(f"your steps {span_ref(originals[0].number, originals[-1].number)}, folded")]
    for item in originals:
        if item.role == "assistant" and item.text.strip():
            lines.append(item.text.strip())
        elif item.answers:
            lines.append(f"{item.ref} {describe_call(item.answers)}{' (failed)' * item.failed}")
    return "\n".join(lines)
