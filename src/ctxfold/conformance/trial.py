"""Runs one scenario under one strategy, through the public `Context`, and keeps its trace."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

from ctxfold.conformance.agent import FACT, QUESTION, Move, Prober, read_page, task
from ctxfold.conformance.scenarios import Outcome, Scenario
from ctxfold.context import Context, Request, SummaryRequest
from ctxfold.core.draft import Change
from ctxfold.core.errors import ContextError
from ctxfold.core.items import Json
from ctxfold.core.profile import Profile
from ctxfold.core.settings import Strategy

WINDOW = 6_000
_MOST_REQUESTS = 60


@dataclass(slots=True)
class Trial:
    scenario: Scenario
    strategy: Strategy
    outcome: Outcome = ""
    edits: int = 0
    trace: list[Json] = field(default_factory=list)

    @property
    def expected(self) -> Outcome:
        return self.scenario.expected[self.strategy]

    @property
    def conforms(self) -> bool:
        """An answer shows nothing unless something had been hidden before it."""
        return self.outcome == self.expected and (self.outcome != "answered" or self.edits > 0)

    def count(self, event: str) -> int:
        return sum(entry["event"] == event for entry in self.trace)


def run_trial(scenario: Scenario, strategy: Strategy) -> Trial:
    trial = Trial(scenario, strategy)
    loop = _Loop(trial)
    with loop.context:
        try:
            loop.turn(task(scenario))
            loop.agent.asked = True
            trial.outcome = "answered" if loop.turn(QUESTION) == FACT else "lost"
        except ContextError as error:
            trial.outcome = error.code
            trial.trace.append({"event": "error", "code": error.code, "message": str(error)})
        trial.trace.append({"event": "end", "outcome": trial.outcome, **loop.context.stats()})
    return trial


class _Loop:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self.context = Context(
            ":memory:",
            model=Profile(window=WINDOW),
            strategy=trial.strategy,
            summarize=self._summarize,
            config={
                "retain_recent_steps": 1,
                "nudge": {"frequency_steps": 1},
                "budget": {"requests": _MOST_REQUESTS},
                **trial.scenario.config,
            },
            on_event=self._count,
            clock=lambda: 0.0,
        )
        self.agent = Prober(trial.scenario, self.context.tool_names)
        self._history: list[Json] = [{"role": "system", "content": "Work." + self.context.guidance}]

    def turn(self, prompt: str) -> str:
        self._history.append({"role": "user", "content": prompt})
        while True:
            reply = self.agent.reply(self._accepted_request().messages)
            self._trial.trace.append({"event": "reply", **reply._asdict()})
            if not reply.tool:
                self._history.append({"role": "assistant", "content": reply.text})
                return reply.text
            self._history += self._step(reply)

    def _accepted_request(self) -> Request:
        """Prepare a request, and have it refused as a provider would if it is too long."""
        request = self.context.prepare(self._history, tools=self.context.tools)
        while True:
            size = len(json.dumps([request.messages, self.context.tools])) // 4
            changes = [asdict(change) for change in request.changes]
            sent = {"tokens": size, "changes": changes, "messages": request.messages}
            self._trial.trace.append({"event": "request", **sent})
            if size <= WINDOW:
                request.record({"prompt_tokens": size})
                return request
            refusal = f"prompt is too long: {size} tokens > {WINDOW} maximum"
            request = self.context.recover({"error": {"message": refusal}})

    def _step(self, reply: Move) -> list[Json]:
        if reply.tool == "read":
            output = read_page(self._trial.scenario, reply.arguments["page"])
        else:
            output = self.context.run_tool(reply.tool, reply.arguments)
        function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
        call = {"id": f"call_{len(self._history)}", "type": "function", "function": function}
        return [
            {"role": "assistant", "content": reply.text or None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": output},
        ]

    def _count(self, change: Change) -> None:
        self._trial.edits += change.tokens_before > 0

    def _summarize(self, request: SummaryRequest) -> str:
        self._trial.trace.append({"event": "summary", "messages": request.messages})
        return self.agent.summarize(request)
