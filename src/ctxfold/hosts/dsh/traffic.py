"""The requests that a log records: their route, their fixed part, their usage and refusals."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from ctxfold.core.cache import CacheMark
from ctxfold.core.conditions import Conditions
from ctxfold.core.items import Json
from ctxfold.core.profile import Profile
from ctxfold.core.surface import Surface
from ctxfold.core.tokens import estimate
from ctxfold.core.usage import Usage
from ctxfold.engine.accounts import Accounts, Charge, Sent
from ctxfold.engine.calibration import MOST_REFUSALS, Lesson, RefusedRequest
from ctxfold.hosts.dsh.setup import PluginSetup
from ctxfold.providers import read_refusal

_BUDGET_CODE = "CTXFOLD_BUDGET_EXHAUSTED"  # as in shim.mjs
_PAGE_LIMIT = 24_000  # the host cuts results at 50,000 UTF-16 units, and a character may take two


@dataclass(slots=True)
class Traffic:
    setup: PluginSetup
    own_overhead: int
    config: Json = field(default_factory=dict)
    profile: Profile = field(init=False)
    system_tokens: int = 0
    tool_tokens: int = 0
    tool_names: frozenset[str] = frozenset()
    accounts: Accounts = field(default_factory=Accounts)
    refusals: int = 0
    """Overflows since the last reply."""
    _known_before: Lesson | None = None
    """What was known of the model's limits before those overflows."""

    def __post_init__(self) -> None:
        self.profile = self.setup.profile("", None)

    @property
    def max_output(self) -> int | None:
        """The host asks for 256,000 by default, even where the window was set far lower."""
        asked: int | None = self.config.get("maxTokens")
        return asked and min(asked, self.profile.window // 3)

    def conditions(self, now: float, incoming: int = 0) -> Conditions:
        conditions = self.accounts.conditions(self.profile, self.overhead, self.max_output, now)
        # Hiding everything would not make room for a message that is too long by itself.
        incoming = incoming if incoming < conditions.room // 2 else 0
        return conditions._replace(
            room=conditions.room - incoming,
            overhead=self.overhead + incoming,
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
        self._send(surface, time)
        self.settle(usage)
        self.refusals = 0

    def failed(self, surface: Surface, time: float, failure: Json) -> None:
        if failure.get("code") == _BUDGET_CODE:  # it was never sent
            return
        sent, refusal = self._send(surface, time), read_refusal(failure)
        self.accounts.settle(self.accounts.issued, None, 0.0, refused=bool(refusal))
        if not refusal or not refusal.is_about_size:
            return
        model = self.accounts.model(self.profile)
        if not self.refusals or not self._known_before:
            self._known_before = Lesson(model.ceiling, model.rules)
        refused = RefusedRequest(time, sent.tokens, self.max_output, self.refusals)
        # We cannot count a request's images here, so too many of them are taken as too much text.
        refusal = refusal._replace(kind="tokens") if refusal.kind == "images" else refusal
        lesson = model.lesson_of(self.profile, refusal, refused)
        self.refusals = self.refusals + 1 if lesson else MOST_REFUSALS + 1
        # A limit that no request can meet would only disable the conversation.
        model.learn(lesson if lesson and self.may_recover else self._known_before)

    @property
    def may_recover(self) -> bool:
        return 0 < self.refusals <= MOST_REFUSALS

    @property
    def overhead(self) -> int:
        return self.system_tokens + self.tool_tokens

    def request_charge(self, surface: Surface) -> Charge:
        """Return what to reserve for the next request: its prompt, and the longest reply."""
        tokens = self.overhead + surface.tokens
        return self.accounts.charge(self.profile, "request", tokens, self.max_output or 0)

    def reserve_summary(self, tokens: int, output: int) -> None:
        charge = self.accounts.charge(self.profile, "summary", tokens, output)
        self.accounts.reserve(self.profile, charge)

    def settle(self, usage: Usage | None) -> None:
        """Close the newest call. The host makes them one at a time."""
        price = self.profile.dollars(usage) if usage else 0.0
        self.accounts.settle(self.accounts.issued, usage, price)

    def _send(self, surface: Surface, time: float) -> Sent:
        accounts, profile, overhead = self.accounts, self.profile, self.overhead
        tokens, seconds = overhead + surface.tokens, profile.cache_seconds
        sent = Sent(time, tokens, tokens - surface.size(surface.cached))
        own = self.own_overhead if surface.names.recall in self.tool_names else 0
        whole = overhead - own + surface.plain_tokens - surface.saved["host"]
        # The host marks the end of each request, where the provider needs that.
        marks = [CacheMark(tokens, seconds)]
        forecast = accounts.forecast(profile, sent, marks, whole, overhead, seconds)
        accounts.reserve(profile, self.request_charge(surface))
        accounts.send(sent, forecast)
        return sent
