"""The requests that a log records: their route, their fixed part, their usage and refusals."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from ctxfold.core.conditions import Conditions
from ctxfold.core.items import Json
from ctxfold.core.profile import Profile
from ctxfold.core.surface import Surface
from ctxfold.core.tokens import estimate
from ctxfold.core.usage import Usage
from ctxfold.engine.gauge import Gauge, Sent
from ctxfold.engine.meter import Charge, Meter, Purpose
from ctxfold.hosts.dsh.setup import Setup
from ctxfold.providers import read_overflow

_PAGE_LIMIT = 24_000  # the host cuts results at 50,000 UTF-16 units, and a character may take two


@dataclass(slots=True)
class Traffic:
    setup: Setup
    config: Json = field(default_factory=dict)
    profile: Profile = field(init=False)
    system_tokens: int = 0
    tool_tokens: int = 0
    tool_names: frozenset[str] = frozenset()
    gauge: Gauge = field(default_factory=Gauge)
    meter: Meter = field(default_factory=Meter)

    def __post_init__(self) -> None:
        self.profile = self.setup.profile("", None)

    @property
    def max_output(self) -> int | None:
        """The host asks for 256,000 by default, even where the window was set far lower."""
        asked: int | None = self.config.get("maxTokens")
        return asked and min(asked, self.profile.window // 3)

    def conditions(self, now: float, incoming: int = 0) -> Conditions:
        overhead = self.system_tokens + self.tool_tokens
        conditions = self.gauge.conditions(self.profile, overhead, self.max_output, now)
        # Hiding everything would not make room for a message that is too long by itself.
        incoming = incoming if incoming < conditions.room // 2 else 0
        window = conditions.room + overhead if self.setup.beside_native else conditions.window
        return conditions._replace(
            window=window,
            room=conditions.room - incoming,
            overhead=overhead + incoming,
            can_summarize=bool(self.config),
            shortened_on_arrival=True,
            page_limit=_PAGE_LIMIT,
        )

    def set_header(self, header: Json) -> None:
        self.config, tools = header["config"], header.get("tools", [])
        self.tool_tokens = estimate(json.dumps(tools, separators=(",", ":")))
        self.tool_names = frozenset(tool["name"] for tool in tools)

    def set_route(self, route: Json) -> None:
        self.profile = self.setup.profile(route["model"], route.get("contextWindow"))

    def answered(self, surface: Surface, time: float, usage: Usage | None) -> None:
        self.settle(self._sent(surface, time), usage)
        self.gauge.refusals = 0
        if usage:
            self.gauge.answered(usage, self.profile.window, self.profile.cache_seconds)

    def failed(self, surface: Surface, time: float, failure: Json) -> None:
        self.settle(self._sent(surface, time), None)
        if (overflow := read_overflow(failure)) and self.gauge.last:
            key, window = self.gauge.key(self.profile, self.max_output), self.profile.window
            tokens = self.gauge.last.tokens
            self.gauge.refused(
                key, self.gauge.ceiling_after_refusal(key, tokens, overflow.window or window)
            )

    def charge(self, purpose: Purpose, tokens: int, output: int = 0) -> Charge:
        return self.gauge.charge(self.profile, purpose, tokens, output)

    def settle(self, ticket: int, usage: Usage | None) -> None:
        self.meter.settle(ticket, usage, self.profile.dollars(usage) if usage else 0.0)

    def _sent(self, surface: Surface, time: float) -> int:
        self.gauge.sent(sent := Sent.of(surface, self.system_tokens + self.tool_tokens, time))
        return self.meter.reserve(self.charge("request", sent.tokens))
