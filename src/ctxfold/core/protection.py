"""Which text must stay, and how firmly.

*Fixed* units cannot be in a compressed range. *Verbatim* text may be, and is then quoted after
the summary. Blocks and the host's own summaries are *atomic*: summarised again whole or not at
all. Folds go around all three.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from ctxfold.core.errors import invalid
from ctxfold.core.items import Call, Item, Unit
from ctxfold.core.quoting import fence, quote, speaker
from ctxfold.core.settings import Settings
from ctxfold.core.surface import Surface

PINNED = "pinned:"
"""Starts the memory key of each message that a person restored."""
_LATEST_ONLY = frozenset({"todo_write"})
_FOLDABLE_NOTES = frozenset({"fold", "stub", "receipt", "purge", "nudge", "reminder"})
_TAG = re.compile(r"<(/?)protect>", re.IGNORECASE)
_PATH_SEPARATORS = re.compile(r"""[\s"'=;|<>]+""")
_LONGEST_PATH = 1_024


def protected_spans(text: str) -> list[str]:
    """Return what stands inside `<protect>` tags. An unclosed tag runs to the end."""
    spans, depth, start = [], 0, 0
    for tag in _TAG.finditer(text):
        if not tag[1]:
            start = start if depth else tag.end()
            depth += 1
        elif depth:
            depth -= 1
            if not depth:
                spans.append(text[start : tag.start()])
    if depth:
        spans.append(text[start:])
    return [span for span in spans if span.strip()]


class Protection:
    def __init__(self, settings: Settings) -> None:
        self._rules = settings.compress
        patterns = settings.protected_file_patterns
        self._names_protected_file = _file_matcher(patterns) if patterns else None

    def is_verbatim(self, surface: Surface, item: Item) -> bool:
        """Tell whether the whole of a message must survive any summary."""
        if item.role in ("user", "system"):
            return item.role == "system" or self._rules.protect_user_messages
        if item.role == "host":
            return item.source in self._rules.protected_sources
        if not (call := item.answers):
            return False
        if call.name in self._rules.protected_tools:
            latest = surface.latest.get(f"tool:{call.name}")
            return call.name not in _LATEST_ONLY or item.number == latest
        return bool(self._names_protected_file and self._names_protected_file(call))

    def is_pinned(self, surface: Surface, item: Item) -> bool:
        return bool(surface.memory) and f"{PINNED}{item.number}" in surface.memory

    def may_mask(self, surface: Surface, item: Item) -> bool:
        return item.maskable and not (
            self.is_verbatim(surface, item) or self.is_pinned(surface, item)
        )

    def may_fold(self, surface: Surface, unit: Unit) -> bool:
        """Tell whether code alone may put a note in this unit's place."""
        if unit.note:
            return unit.note.kind in _FOLDABLE_NOTES and not unit.note.part_of
        return all(
            not self.is_verbatim(surface, item) and not self.is_pinned(surface, item)
            if item.role in ("assistant", "result")
            else _is_obsolete(surface, item)
            for item in unit.items
        )

    def why_fixed(self, surface: Surface, unit: Unit) -> str:
        """Say why no summary may cover this unit, or return "" if one may."""
        if unit.note:
            reasons = {"foreign": "of an unknown version", "expansion": "restored by a person"}
            return reasons.get(unit.note.kind, "")
        for item in unit.items:
            if item.role == "system":
                return "a standing instruction"
            if item.number == surface.latest.get("user"):
                return "the user's current request"
            if item.superseded_by_next and not _is_obsolete(surface, item):
                return "the host's current state"
            if self.is_pinned(surface, item):
                return "restored by a person"
            if item.opaque_tokens and self.is_verbatim(surface, item):
                return "protected, with parts that cannot be quoted"
        return ""

    def spans(self, item: Item) -> list[str]:
        """Return a message's tagged spans. Tags count only in user and system text."""
        tagged = self._rules.protect_tags and item.role in ("user", "system")
        return protected_spans(item.text) if tagged else []

    def quotations(self, surface: Surface, originals: Iterable[Item]) -> Iterator[str]:
        """Quote whatever among these messages must stay verbatim."""
        for item in originals:
            if not self.is_verbatim(surface, item):
                yield from self.quoted_spans(item)
            elif call := item.answers:
                yield f"call of {call.name}:\n{fence(call.arguments)}\n{quote([item])}"
            else:
                yield quote([item])

    def quoted_spans(self, item: Item) -> list[str]:
        return [f"{item.ref} {speaker(item)}, tagged:\n{fence(s)}" for s in self.spans(item)]


def _is_obsolete(surface: Surface, item: Item) -> bool:
    return item.superseded_by_next and surface.latest[f"source:{item.source}"] != item.number


def _file_matcher(patterns: tuple[str, ...]) -> Callable[[Call], bool]:
    """Match every argument that could be a path, since tools name theirs in many ways."""
    from wcmatch import glob  # only needed when there are patterns

    anywhere = ["**/" + p.replace("\\", "/").removeprefix("./").lstrip("/") for p in patterns]
    anywhere = [pattern + "**" if pattern.endswith("/") else pattern for pattern in anywhere]
    try:
        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.FORCEUNIX
        matcher = glob.compile(anywhere, flags=flags)
    except Exception as error:
        raise invalid(f"protected_file_patterns cannot be used: {error}") from error

    @lru_cache(maxsize=4_096)
    def names_protected_file(call: Call) -> bool:
        lines = (text for _, text in call.strings() if len(text) <= _LONGEST_PATH)
        paths = (path for s in lines if "\n" not in s for path in (s, *_PATH_SEPARATORS.split(s)))
        return any(matcher.match(_plain_path(path)) for path in paths if path)

    return names_protected_file


def _plain_path(path: str) -> str:
    parts = path.replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", ".", ".."))
