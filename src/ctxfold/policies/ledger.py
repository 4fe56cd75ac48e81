"""The text that stands for folded steps: the assistant's words, and its calls with their refs."""

from __future__ import annotations

from collections.abc import Sequence

from ctxfold.core.items import Item, Unit
from ctxfold.core.quoting import fence, heading
from ctxfold.core.refs import span_ref
from ctxfold.policies.calls import gist, tool_name

_KEPT = "Parts of the folded calls and results, as they were then:"
_HEADING_TOKENS = 24
_ENTRY_TOKENS = 10
_CHARACTERS_PER_TOKEN = 4


def ledger(originals: Sequence[Item], recall: str) -> str:
    """Quote the assistant's prose verbatim, with one line for the calls made after each piece."""
    span = span_ref(originals[0].number, originals[-1].number)
    lines = [heading(f"your steps {span}, folded; use {recall}")]
    results: list[Item] = []
    for item in originals:
        if item.role == "assistant" and (prose := item.text.strip()):
            lines += [_calls(results), prose] if results else [prose]
            results = []
        elif item.answers:
            results.append(item)
    return "\n".join([*lines, _calls(results)] if results else lines)


def with_excerpts(note: str, excerpts: str) -> str:
    return f"{note}\n{_KEPT}\n{fence(excerpts)}" if excerpts else note


def has_excerpts(unit: Unit) -> bool:
    text = unit.items[0].text
    return bool(unit.note) and text.endswith("```") and f"\n{_KEPT}\n```" in text


def ledger_tokens(unit: Unit) -> int:
    """Return about what a unit would take with its output gone, without writing its ledger."""
    if not unit.note:
        prose = sum([len(item.text) for item in unit.items if item.role == "assistant"])
        return prose // _CHARACTERS_PER_TOKEN + _ENTRY_TOKENS * len(unit.results)
    if not has_excerpts(unit):
        return unit.tokens
    return unit.items[0].text.index(_KEPT) // _CHARACTERS_PER_TOKEN + _HEADING_TOKENS


def _calls(results: list[Item]) -> str:
    """List calls by the refs of their results. A tool or a gist that repeats is said once."""
    entries: list[str] = []
    tool = about = None
    for item in results:
        assert item.answers
        ref = f"{item.ref}{' (failed)' * item.failed}"
        before, (tool, about) = (tool, about), (tool_name(item.answers), gist(item.answers))
        if before == (tool, about):
            entries[-1] += f" {ref}"
        else:
            words = [about, ref] if before[0] == tool else [f"{tool}:", about, ref]
            entries.append(" ".join(filter(None, words)))
    return f"[{'; '.join(entries)}]"
