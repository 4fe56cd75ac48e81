"""Plays a recorded run to a `Context`, once for each strategy, and bills what it would send."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from ctxfold import Context, ContextError, Profile, Summary, SummaryRequest, Usage
from ctxfold.core.refs import message_ref
from ctxfold.core.settings import Strategy
from ctxfold.core.tokens import estimate, prefix_length
from ctxfold.formats.openai import OpenAIChat
from ctxfold.replay.edits import EditLog, batches
from ctxfold.replay.needs import Needs, Sight, readable
from ctxfold.replay.outcome import BASELINE, Bill, Outcome, Point, Replay
from ctxfold.replay.pricing import Pricing
from ctxfold.replay.provider import Provider, tokens
from ctxfold.replay.run import Message, Run, Step, call, reply, result

STAND_IN = "This text stands in for a summary, which no model was asked to write.\n"
STRATEGY_FAILURES = ("context_exhausted", "summary_failed")


@dataclass(frozen=True, kw_only=True)
class Options:
    pricing: Pricing
    strategies: Sequence[Strategy]
    """The baseline is added in front."""
    summary_tokens: int
    keep_edits: bool = False
    """Whether outcomes keep the text of their edits, which only the page shows."""

    @property
    def with_baseline(self) -> list[Strategy]:
        return list(dict.fromkeys([BASELINE, *self.strategies]))


def replay(run: Run, options: Options, on_step: Callable[[], object] = lambda: None) -> Replay:
    model, profile = options.pricing.for_run(run)
    setting = _Setting(run, profile, Needs(run), _unlogged_tokens(run), options)
    return Replay(
        name=run.name,
        source=run.source,
        model=model,
        profile=profile,
        requests=len(run.steps),
        tool_calls=run.tool_calls,
        timed=run.timed,
        unlogged_tokens=setting.unlogged,
        notices=run.notices,
        outcomes={name: _Player(setting, name).play(on_step) for name in options.with_baseline},
    )


def _schema_tokens(tools: Sequence[Message]) -> int:
    return estimate(json.dumps(tools, ensure_ascii=False)) if tools else 0


def _unlogged_tokens(run: Run) -> int:
    """A log that holds the tool schemas is whole, and any difference is only our miscount."""
    if run.tools or not run.first_prompt_tokens:
        return 0
    return max(run.first_prompt_tokens - sum(map(tokens, run.steps[0].inputs)), 0)


@dataclass(frozen=True)
class _Setting:
    """What is the same for every strategy."""

    run: Run
    profile: Profile
    needs: Needs
    unlogged: int
    options: Options


class _RecordedChat(OpenAIChat):
    mutable = False


class _Player:
    """The recorded agent, as it would run under one strategy."""

    def __init__(self, setting: _Setting, strategy: Strategy) -> None:
        self._setting = setting
        self._now = next((step.time for step in setting.run.steps if step.time is not None), 0.0)
        self._context = Context(
            ":memory:",
            model=setting.profile,
            format=_RecordedChat(),
            strategy=strategy,
            summarize=self._summarize,
            clock=lambda: self._now,
        )
        self._tools = [*setting.run.tools, *self._context.tools]
        self._outcome = Outcome()
        self._bill: Bill = self._outcome.bill
        self._provider = Provider(
            setting.profile,
            self._bill,
            schemas=_schema_tokens(self._tools),
            unlogged=setting.unlogged,
        )
        self._sight = Sight(setting.needs)
        guidance = self._context.guidance
        self._history: list[Message] = [{"role": "system", "content": guidance}] if guidance else []
        system = takewhile(lambda m: m["role"] == "system", setting.run.steps[0].inputs)
        self._first_numbered = len(self._history) + len(list(system))
        """The position of m0001: the leading system prompt has no ref."""
        self._edit_log = EditLog(self._history, self._first_numbered)

    def play(self, on_step: Callable[[], object]) -> Outcome:
        with self._context:
            try:
                for index, step in enumerate(self._setting.run.steps):
                    self._step(index, step)
                    on_step()
            except ContextError as error:
                if error.code not in STRATEGY_FAILURES:
                    raise
                self._outcome.failure = f"failed at request {self._request_number}: {error}"
        return self._outcome

    @property
    def _request_number(self) -> int:
        return len(self._outcome.points) + 1

    def _step(self, index: int, step: Step) -> None:
        self._now = self._now if step.time is None else step.time
        expired = self._provider.has_expired(self._now)
        self._append(step.inputs)
        size = self._request()
        if positions := self._sight.to_recall(index, self._history):
            self._recall(positions)
            size = self._request()
        self._provider.charge_output(tokens(step.reply))
        self._append([step.reply, *step.results])
        point = Point(
            tokens=size, dollars=self._bill.dollars, recalled=bool(positions), expired=expired
        )
        self._outcome.points.append(point)

    def _append(self, recorded: Sequence[Message]) -> None:
        for message in recorded:
            self._sight.note(len(self._history), message)
            self._history.append(message)

    def _request(self) -> int:
        request = self._context.prepare(self._history, tools=self._tools)
        usage = self._send(request.messages)
        request.record(usage)
        for batch in batches(request.changes):
            self._bill.edits += 1
            if self._setting.options.keep_edits:
                self._outcome.edits.append(self._edit_log.describe(self._request_number, batch))
        return usage.prompt

    def _send(self, messages: list[Message]) -> Usage:
        receipt = self._provider.send(messages, self._now)
        self._sight.update(receipt.gone, receipt.new)
        return receipt.usage

    def _recall(self, positions: list[int]) -> None:
        """Add one round of parallel calls that fetch these messages whole."""
        self._bill.recalls += 1
        refs = [message_ref(position - self._first_numbered + 1) for position in positions]
        ids = [f"recall_{self._bill.recalls}_{ref}" for ref in refs]
        calls = [
            call(i, "recall", json.dumps({"ref": ref})) for i, ref in zip(ids, refs, strict=True)
        ]
        texts = (readable(self._history[position]) for position in positions)
        asking = reply("", calls)
        self._provider.charge_output(tokens(asking))
        self._history += [asking, *map(result, ids, texts)]

    def _summarize(self, request: SummaryRequest) -> Summary:
        size = min(self._setting.options.summary_tokens, request.max_output)
        text = STAND_IN * (size // 10 + 1)
        self._bill.summaries += 1
        self._provider.charge_output(size)
        usage = self._send(request.messages)._replace(output=size)
        return Summary(text[: prefix_length(text, size)], usage)
