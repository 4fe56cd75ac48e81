"""Finds text in any script by scanning. A question that is not found whole is split into words."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctxfold.core import limits
from ctxfold.core.errors import Refused
from ctxfold.core.quoting import speaker, whole_text
from ctxfold.core.surface import Surface

MOST_HITS = 20
_AROUND = 120
_MOST_WORDS = 32
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORDS = re.compile(rf"([{_UNSPACED}]+)|[^\W{_UNSPACED}](?:[^\W{_UNSPACED}]|[./-](?=\w))*")
_OWN_LOOKUPS = frozenset({"search_history", "recall", "list_history", "dcp_context"})


@dataclass(frozen=True, slots=True)
class Hit:
    ref: str
    speaker: str
    offset: int
    """Where the excerpt starts in what `recall` returns."""
    excerpt: str


Document = tuple[str, str, str]
"""A ref, a speaker and a text."""


def documents(surface: Surface) -> list[Document]:
    """Return every original and summary, but for look-ups, which only echo other messages."""
    lookups = {surface.names[t] for t in _OWN_LOOKUPS if surface.names.default(surface.names[t])}
    found = [
        (item.ref, speaker(item), whole_text(item))
        for item in surface.transcript
        if not (item.answers and item.answers.name in lookups)
        and not (item.calls and not item.text and all(c.name in lookups for c in item.calls))
    ]
    blocks = (unit.note for unit in surface.notes.values() if unit.note and unit.note.summary)
    return found + [(note.ref, "summary", note.summary) for note in blocks]


def search(texts: Sequence[Document], query: str) -> list[Hit]:
    """Return the best matches, ignoring case. Among equals, the first and the newest lead."""
    if not query.strip() or len(query) > limits.QUERY_CHARS:
        raise Refused(f"a query takes 1 to {limits.QUERY_CHARS} characters")
    phrase = _lower(query.strip())
    words = [word for word in _words(phrase) if word != phrase]
    exact: list[int] = []
    holders: dict[str, list[int]] = {word: [] for word in words}
    for index, (_, _, text) in enumerate(texts):
        lowered = _lower(text)
        if phrase in lowered:
            exact.append(index)
        elif len(exact) < MOST_HITS:
            for word in words:
                if word in lowered:
                    holders[word].append(index)
    chosen = exact[:1] + exact[:0:-1][: MOST_HITS - 1]
    hits = [_hit(texts[index], [phrase]) for index in chosen]
    # A question is found whole in the message that asks it, which is not the answer.
    if not exact or (len(words) > 2 and all(texts[i][1] in ("user", "assistant") for i in exact)):
        hits += _by_rare_words(texts, holders)[: MOST_HITS - len(hits)]
    return hits


def _lower(text: str) -> str:
    """Keep every character in its place: the one capital whose lower case is longer is İ."""
    return text.replace("İ", "I").lower()


def _by_rare_words(texts: Sequence[Document], holders: dict[str, list[int]]) -> list[Hit]:
    scores: dict[int, float] = {}
    for word, indices in holders.items():
        for index in indices:
            weight = math.log(1 + len(texts) / len(indices)) * min(len(word.encode()), 8)
            scores[index] = scores.get(index, 0.0) + weight
    best = sorted(scores, key=lambda index: (-scores[index], -index))[:MOST_HITS]
    found = [word for word, indices in holders.items() if indices]
    return [_hit(texts[index], found) for index in best if scores[index] >= scores[best[0]] / 3]


def _words(phrase: str) -> list[str]:
    def split() -> Iterator[str]:
        for match in _WORDS.finditer(phrase):
            if run := match[1]:  # scripts without spaces are matched by pairs of characters
                yield from (run[i : i + 2] for i in range(max(len(run) - 1, 1)))
            elif len(match[0]) > 1:
                yield match[0]

    return sorted(dict.fromkeys(split()), key=len, reverse=True)[:_MOST_WORDS]


def _hit(document: Document, words: list[str]) -> Hit:
    """Show the place where the words that are rarest in this text stand together."""
    ref, who, text = document
    lowered = _lower(text)
    weights = {word: len(word) / lowered.count(word) for word in words if word in lowered}

    def closeness(word: str) -> float:
        at = lowered.find(word)
        near = lowered[max(at - _AROUND, 0) : at + _AROUND]
        return weights[word] + sum(weight for other, weight in weights.items() if other in near)

    word = max(weights, key=closeness)
    at = lowered.find(word)
    start = max(at - _AROUND, 0)
    return Hit(ref, who, start, text[start : at + len(word) + _AROUND])
