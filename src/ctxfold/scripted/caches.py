"""The providers' prompt caches. Where a rule is uncertain, the dearer reading is taken.

An unchanged prefix is not always enough for a hit: an earlier request must have written an entry
there, the entry must be alive, and this request must look for it.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import NamedTuple

from ctxfold.scripted.exchange import Json
from ctxfold.scripted.protocol import Prefix, model_version

_SECONDS = {"5m": 300, "30m": 1_800, "1h": 3_600, "12h": 43_200}
_MOST_MARKS = 4
_LOOKBACK = 20

Entries = dict[str, tuple[float, float]]
"""For each cached prefix, when it was last used and how long it then lives."""


class Lookup(NamedTuple):
    """What a request reads and writes, in tokens, and the entries that it leaves alive."""

    read: int = 0
    written: int = 0
    written_long: int = 0
    lifetimes: tuple[tuple[str, float], ...] = ()


@dataclass
class Cache:
    """Serves any prefix that it has seen. Subclasses have the stricter rules of real providers."""

    minimum: int = 0
    seconds: float = math.inf
    granularity: int = 1
    entries: Entries = field(default_factory=dict)

    def mark_error(self, prefixes: Sequence[Prefix], body: Json) -> str | None:
        return None

    def look_up(self, prefixes: Sequence[Prefix], body: Json, now: float) -> Lookup:
        read = next((p.tokens for p in reversed(prefixes) if self._is_alive(p.digest, now)), 0)
        read = read - read % self.granularity if read >= self.minimum else 0
        lifetimes = tuple((prefix.digest, self.seconds) for prefix in prefixes)
        return Lookup(read, prefixes[-1].tokens - read, 0, lifetimes)

    def store(self, lookup: Lookup, now: float) -> None:
        self.entries.update((key, (now, seconds)) for key, seconds in lookup.lifetimes)

    def _is_alive(self, key: str, now: float) -> bool:
        return key in self.entries and now - self.entries[key][0] <= self.entries[key][1]

    def _account(self, hits: Sequence[Prefix], marked: Sequence[tuple[Prefix, float]]) -> Lookup:
        """Read the longest hit, and write the marks beyond it. One before it makes no entry."""
        read = max((hit.tokens for hit in hits), default=0)
        fresh = [(p, life) for p, life in marked if p.tokens > read and p.tokens >= self.minimum]
        end = max((p.tokens for p, _ in fresh), default=read)
        long_end = max((p.tokens for p, life in fresh if life > self.seconds), default=read)
        kept = [(hit.digest, self.entries[hit.digest][1]) for hit in hits]
        written = [(prefix.digest, life) for prefix, life in fresh]
        return Lookup(read, end - read, long_end - read, (*kept, *written))


@dataclass
class ClaudeCache(Cache):
    """platform.claude.com/docs/en/build-with-claude/prompt-caching, also through a gateway."""

    seconds: float = _SECONDS["5m"]
    on_bedrock: bool = False
    """Reports say that parallel calls count singly there."""

    def mark_error(self, prefixes: Sequence[Prefix], body: Json) -> str | None:
        marks = self._marks(prefixes, body)
        if len(marks) > _MOST_MARKS:
            return f"A maximum of 4 blocks with cache_control may be provided. Found {len(marks)}."
        for at, ttl in marks:
            if ttl not in ("5m", "1h"):
                return "cache_control.ttl: Input should be '5m' or '1h'"
            if prefixes[at].kind in ("thinking", "empty"):
                return f"cache_control cannot be set for {prefixes[at].kind} blocks"
        for (at, ttl), (next_at, next_ttl) in pairwise(marks):
            if (ttl, next_ttl) == ("5m", "1h"):
                return "a ttl='1h' cache_control block must not come after a ttl='5m' one"
            if at == next_at and ttl != next_ttl:
                return "The top-level cache_control has another ttl than the last block's."
        return None

    def look_up(self, prefixes: Sequence[Prefix], body: Json, now: float) -> Lookup:
        # These settings void what was cached of the messages, but not of the tools or the system.
        settings = json.dumps([body.get("tool_choice"), body.get("thinking")], sort_keys=True)
        prefixes = [
            p._replace(digest=p.digest + settings) if p.in_messages else p for p in prefixes
        ]
        marks, hits = self._marks(prefixes, body), list[Prefix]()
        for at, _ in marks:
            alive = (p for p in self._searched(prefixes, at) if self._is_alive(p.digest, now))
            hits += islice(alive, 1)
        return self._account(hits, [(prefixes[at], _SECONDS.get(ttl, 0)) for at, ttl in marks])

    def _marks(self, prefixes: Sequence[Prefix], body: Json) -> list[tuple[int, str]]:
        marks = [
            (at, mark.get("ttl") or "5m")
            for at, prefix in enumerate(prefixes)
            for name, mark in prefix.marks
            if name == "cache_control"
        ]
        if top := body.get("cache_control"):
            last = max(at for at, p in enumerate(prefixes) if p.kind not in ("thinking", "empty"))
            if (automatic := (last, top.get("ttl") or "5m")) not in marks:
                marks.append(automatic)
        return marks

    def _searched(self, prefixes: Sequence[Prefix], start: int) -> Iterator[Prefix]:
        positions = 0
        for at in range(start, -1, -1):
            prefix = prefixes[at]
            in_run = at < start and prefix.kind == prefixes[at + 1].kind in ("call", "result")
            positions += self.on_bedrock or not in_run
            if positions > _LOOKBACK:
                return
            yield prefix


@dataclass
class BreakpointCache(Cache):
    """GPT-5.6 and later: developers.openai.com/api/docs/guides/prompt-caching."""

    minimum: int = 1_024
    seconds: float = _SECONDS["30m"]

    def mark_error(self, prefixes: Sequence[Prefix], body: Json) -> str | None:
        if any(p.kind not in ("system", "user", "result") for p in _breakpoints(prefixes)):
            return "prompt_cache_breakpoint is not supported on assistant output or tools."
        return None

    def look_up(self, prefixes: Sequence[Prefix], body: Json, now: float) -> Lookup:
        options, explicit = body.get("prompt_cache_options") or {}, _breakpoints(prefixes)
        endings = [] if options.get("mode") == "explicit" else _eligible_endings(prefixes)
        opening = [prefix for prefix in endings[:1] if prefix.kind == "system"]
        implicit = [*opening, *endings[-_LOOKBACK - 1 :]]
        hits = [p for p in implicit if self._is_alive(p.digest, now)][-1:]
        hits += (p for p in (*explicit[:2], *explicit[-50:]) if self._is_alive(p.digest, now))
        written = [*explicit, *endings[-1:]][-_MOST_MARKS:]
        return self._account(hits, [(p, _SECONDS[options.get("ttl") or "30m"]) for p in written])


@dataclass
class EarlierGptCache(Cache):
    """The same guide, on earlier models: the common prefix, rounded down, and free writes."""

    minimum: int = 1_024
    seconds: float = 600
    granularity: int = 128

    def mark_error(self, prefixes: Sequence[Prefix], body: Json) -> str | None:
        if _breakpoints(prefixes) or body.get("prompt_cache_options"):
            return "prompt_cache_breakpoint is not supported on this model."
        return None

    def look_up(self, prefixes: Sequence[Prefix], body: Json, now: float) -> Lookup:
        return super().look_up(prefixes, body, now)._replace(written=0)


@dataclass
class DeepSeekCache(Cache):
    """api-docs.deepseek.com/guides/kv_cache: entries lie where a request ended or two parted."""

    seconds: float = _SECONDS["12h"]
    seen: set[str] = field(default_factory=set)

    def look_up(self, prefixes: Sequence[Prefix], body: Json, now: float) -> Lookup:
        hits = list(islice((p for p in reversed(prefixes) if self._is_alive(p.digest, now)), 1))
        shared = list(islice((p for p in reversed(prefixes) if p.digest in self.seen), 1))
        self.seen.update(prefix.digest for prefix in prefixes)
        marked = [(prefix, self.seconds) for prefix in (*shared, prefixes[-1])]
        return self._account(hits, marked)._replace(written=0)


def cache_for(protocol: str, model: str) -> Cache:
    """Return an empty cache with the rules that this model has behind this API."""
    if "deepseek" in model:
        return DeepSeekCache()
    if "claude" in model or protocol in ("anthropic", "bedrock"):
        minimum = 512 if (model_version(model, r"(?:sonnet|opus)") or (0, 0)) >= (5, 5) else 1_024
        if re.search(r"haiku|opus-4[.-][5-8]", model):
            minimum = 4_096
        return ClaudeCache(minimum, on_bedrock=protocol == "bedrock")
    if number := model_version(model, "gpt"):
        return BreakpointCache() if number >= (5, 6) else EarlierGptCache()
    # Gemini's minimum is 2,048 tokens or more, and its lifetime is not stated.
    return Cache(2_048, 900) if protocol == "gemini" else Cache()


def _breakpoints(prefixes: Sequence[Prefix]) -> list[Prefix]:
    return [p for p in prefixes if any(name == "prompt_cache_breakpoint" for name, _ in p.marks)]


def _eligible_endings(prefixes: Sequence[Prefix]) -> list[Prefix]:
    """The ends of the opening developer messages, of user messages and of runs of results."""
    endings, is_opening = [], True
    for prefix, following in pairwise([*prefixes, None]):
        if prefix and prefix.in_messages and prefix.ends_message:
            is_opening = is_opening and prefix.kind == "system"
            ends_run = not following or following.kind != prefix.kind
            if prefix.kind == "user" or (ends_run and (is_opening or prefix.kind == "result")):
                endings.append(prefix)
    return endings
