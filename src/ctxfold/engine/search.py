"""Finds text in any script by scanning. A question that is not found whole is split into words."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ctxfold.core import limits
from ctxfold.core.errors import Refused
from ctxfold.core.items import Item
from ctxfold.core.protection import is_users_answer
from ctxfold.core.quoting import fence, speaker, whole_text
from ctxfold.core.surface import Surface

MOST_HITS = 20
_AROUND = 120
"""Characters on each side of a match, which the excerpt shows."""
_PASSAGE = 1_200
"""The same for the passage that a hit offers for recall."""
_MOST_WORDS = 32
_MOST_OCCURRENCES = 2_000
"""In one text, among which one as a whole word is looked for."""
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORDS = re.compile(rf"([{_UNSPACED}]+)|[^\W{_UNSPACED}](?:[^\W{_UNSPACED}]|[./-](?=\w))*")
_JOINED = re.compile(rf"[^\W_{_UNSPACED}]{{2}}")
_OWN_LOOKUPS = frozenset({"search_history", "recall", "list_history", "dcp_context"})
_USER = "user"


@dataclass(frozen=True, slots=True)
class Hit:
    ref: str
    speaker: str
    offset: int
    """Where the excerpt starts in what `recall` returns."""
    excerpt: str


Document = tuple[str, str, str]
"""A ref, a speaker and a text."""


class _Match(NamedTuple):
    document: Document
    words: list[str]


def documents(surface: Surface) -> list[Document]:
    """Return every original and summary, but for look-ups, which only echo other messages."""
    lookups = {surface.names[t] for t in _OWN_LOOKUPS if surface.names.default(surface.names[t])}
    found = [
        (item.ref, _speaker(item), whole_text(item))
        for item in surface.transcript
        if not (item.answers and item.answers.name in lookups)
        and not (item.calls and not item.text and all(c.name in lookups for c in item.calls))
    ]
    blocks = (unit.note for unit in surface.notes.values() if unit.note and unit.note.summary)
    return found + [(note.ref, "summary", note.summary) for note in blocks]


def search(texts: Sequence[Document], query: str) -> list[Hit]:
    """Return the best matches, ignoring case: whole words first, and of those the user's."""
    return [_hit(match) for match in _matches(texts, query)[:MOST_HITS]]


def answer(texts: Sequence[Document], query: str, fits: Callable[[str], bool]) -> str:
    """Write the hits out for the model, as many as `fits` allows, and say if there are more."""
    matches = _matches(texts, query)
    entries = [_entry(match) for match in matches[:MOST_HITS]]
    while entries:
        more = len(matches) - len(entries)
        ending = [f"{more} more matched and are not shown. Try a longer or rarer phrase."]
        text = "\n".join(entries + ending * bool(more))
        if len(entries) == 1 or fits(text):
            return text
        entries.pop()
    return "Nothing matches. Try one distinctive word."


def _speaker(item: Item) -> str:
    return f"{_USER}, in the {speaker(item)}" if is_users_answer(item) else speaker(item)


def _is_users(document: Document) -> bool:
    return document[1].partition(",")[0] == _USER


def _matches(texts: Sequence[Document], query: str) -> list[_Match]:
    if not query.strip() or len(query) > limits.QUERY_CHARS:
        raise Refused(f"a query takes 1 to {limits.QUERY_CHARS} characters")
    phrase = _lower(query.strip())
    words = [word for word in _words(phrase) if word != phrase]
    exact: dict[tuple[bool, bool], list[int]] = {}
    holders: dict[str, dict[int, bool]] = {word: {} for word in words}
    for index, document in enumerate(texts):
        lowered = _lower(document[2])
        if phrase in lowered:
            rank = _find(lowered, phrase)[1], _is_users(document)
            exact.setdefault(rank, []).append(index)
        else:
            for word in words:
                if word in lowered:
                    holders[word][index] = _find(lowered, word)[1]
    # Among equals, the first mention leads and then the newest.
    ranks = (exact[rank] for rank in sorted(exact, reverse=True))
    found = [texts[index] for equals in ranks for index in equals[:1] + equals[:0:-1]]
    matches = [_Match(document, [phrase]) for document in found]
    # A question is found whole in the message that asks it, which is not the answer.
    if not found or (len(words) > 2 and all(who in (_USER, "assistant") for _, who, _ in found)):
        matches += _by_rare_words(texts, holders)
    return matches


def _lower(text: str) -> str:
    """Keep every character in its place: the one capital whose lower case is longer is İ."""
    return text.replace("İ", "I").lower()


def _find(text: str, word: str) -> tuple[int, bool]:
    """Return where a word first stands whole, and True; or else where it first stands at all."""
    first = at = text.find(word)
    for _ in range(_MOST_OCCURRENCES):
        if at < 0:
            break
        if not ((at and _JOINED.match(text, at - 1)) or _JOINED.match(text, at + len(word) - 1)):
            return at, True
        at = text.find(word, at + 1)
    return first, False


def _by_rare_words(texts: Sequence[Document], holders: dict[str, dict[int, bool]]) -> list[_Match]:
    scores: dict[int, float] = {}
    for word, places in holders.items():
        wholes = sum(places.values())
        for index, is_whole in places.items():
            rarity = math.log(1 + len(texts) / (wholes if is_whole else len(places)))
            weight = rarity * min(len(word.encode()), 8) * (1 if is_whole else 0.5)
            scores[index] = scores.get(index, 0.0) + weight
    best = sorted(scores, key=lambda index: (-scores[index], not _is_users(texts[index]), -index))
    found = [word for word, places in holders.items() if places]
    return [_Match(texts[index], found) for index in best if scores[index] >= scores[best[0]] / 3]


def _words(phrase: str) -> list[str]:
    def split() -> Iterator[str]:
        for match in _WORDS.finditer(phrase):
            if run := match[1]:  # scripts without spaces are matched by pairs of characters
                yield from (run[i : i + 2] for i in range(max(len(run) - 1, 1)))
            elif len(match[0]) > 1:
                yield match[0]

    return sorted(dict.fromkeys(split()), key=len, reverse=True)[:_MOST_WORDS]


def _hit(match: _Match) -> Hit:
    """Show the place where the words that are rarest in this text stand together."""
    ref, who, text = match.document
    lowered = _lower(text)
    weights = {word: len(word) / lowered.count(word) for word in match.words if word in lowered}

    def closeness(word: str) -> float:
        at, _ = _find(lowered, word)
        near = lowered[max(at - _AROUND, 0) : at + _AROUND]
        return weights[word] + sum(weight for other, weight in weights.items() if other in near)

    word = max(weights, key=closeness)
    at, _ = _find(lowered, word)
    start = max(at - _AROUND, 0)
    return Hit(ref, who, start, text[start : at + len(word) + _AROUND])


def _entry(match: _Match) -> str:
    """Quote a hit. In a long message, say which passage of whole lines to recall for more."""
    hit, text = _hit(match), match.document[2]
    title = f"{hit.ref} {hit.speaker}, from offset {hit.offset}"
    if len(text) > 3 * _PASSAGE:
        low, high = max(hit.offset - _PASSAGE, 0), hit.offset + len(hit.excerpt) + _PASSAGE
        start = low and (text.find("\n", low, hit.offset) + 1 or low)
        end = max(text.rfind("\n", high - _PASSAGE, high), 0) or high
        title += f" (its passage: offset {start}, length {min(end, len(text)) - start})"
    if len(match.words) == 1 and (count := _lower(text).count(match.words[0])) > 1:
        title += f", one of {count} places"
    return f"{title}:\n{fence(hit.excerpt)}"
