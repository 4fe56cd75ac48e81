"""The recorded agent, as it would run under one strategy."""

from __future__ import annotations

import json
from collections.abc import Callable, Container, Sequence
from copy import copy
from dataclasses import dataclass

from ctxfold import Context, ContextError, Summary, SummaryRequest, Usage
from ctxfold.core.items import Call, Item, Json
from ctxfold.core.refs import message_ref
from ctxfold.core.settings import Strategy
from ctxfold.core.tokens import estimate, prefix_length
from ctxfold.core.tool_names import DEFAULT_NAMES
from ctxfold.formats import FORMATS
from ctxfold.replay.edits import EditLog
from ctxfold.replay.needs import Needs, Sight, readable
from ctxfold.replay.outcome import BASELINE, Bill, Miss, Point, ReplayOutcome
from ctxfold.replay.provider import Occasion, Receipt, ReplayedProvider
from ctxfold.replay.run import RecordedRun, RecordedStep
from ctxfold.replay.sizes import Sizes
from ctxfold.replay.wire import Wire

STAND_IN = "This text stands in for a summary, which no model was asked to write.\n"
UNLOGGED = "This stands in for the part of the prompt that the log does not hold.\n"
LEAD_IN_CHARACTERS = 300
STRATEGY_FAILURES = ("context_exhausted", "summary_failed")


@dataclass(frozen=True, kw_only=True)
class Script:
    """What is the same for every strategy."""

    run: RecordedRun
    occasions: Sequence[Occasion]
    sizes: Sizes
    needs: Needs
    copied: Container[str]
    """The fingerprints of steps that another run is billed for."""
    summary_tokens: int
    quotes: bool


class Player:
    def __init__(self, script: Script, strategy: Strategy) -> None:
        self._script, self._strategy = script, strategy
        self._occasion = script.occasions[0]
        self._outcome = ReplayOutcome()
        self._bill = self._outcome.bill
        self._wire = Wire([occasion.tariff for occasion in script.occasions])
        self._sight = Sight(script.needs)
        self._log = EditLog(self._outcome.edits, quotes=script.quotes)
        self._context = self._open()
        self._tools, guidance = self._context.tools, self._context.guidance
        unlogged = max(self._occasion.extent.head - estimate(script.run.system), 1)
        self._system = f"{script.run.system}\n{_filler(UNLOGGED, unlogged)}\n{guidance}"
        own = json.dumps(self._tools) + guidance if self._tools else guidance
        self._provider = ReplayedProvider(script.sizes, script.sizes.of_text(own))

    def play(self) -> ReplayOutcome:
        try:
            for index, step in enumerate(self._script.run.steps):
                self._step(index, step)
        except ContextError as error:
            if error.code not in STRATEGY_FAILURES:
                raise
            self._outcome.failure = f"failed at request {self._request_number}: {error}"
        finally:
            self._context.close()
        return self._outcome

    @property
    def _request_number(self) -> int:
        return len(self._outcome.points) + 1

    def _open(self) -> Context:
        format = copy(FORMATS[self._wire.format])
        format.mutable = False  # No message is changed in place, so none need be checked for that.
        return Context(
            ":memory:",
            format=format,
            strategy=self._strategy,
            summarize=self._summarize,
            clock=lambda: self._occasion.time,
        )

    def _step(self, index: int, step: RecordedStep) -> None:
        self._occasion = self._script.occasions[index]
        dollars = self._occasion.tariff.profile.dollars
        is_copy = step.fingerprint in self._script.copied
        self._bill = Bill() if is_copy else self._outcome.bill
        self._provider.wait(self._occasion)
        if step.kept is not None:
            self._go_back(step.kept, step.inputs)
        self._wire.extend(step.inputs)
        usage, record = self._request()
        if lacked := self._sight.lacked_by(index):
            asking = self._recall(lacked, is_listed=not is_copy)
            record(self._charge(usage, self._script.sizes.of(asking)))
            usage, record = self._request()
            self._bill.recall_dollars += dollars(usage)
        record(whole := self._charge(usage, self._occasion.extent.output))
        counted = usage._replace(output=step.usage.output) if step.usage else Usage()
        self._bill.uncounted_dollars += dollars(whole) - dollars(counted)
        self._wire.extend([step.reply, *step.results])
        if not step.is_compaction:
            self._outcome.points.append(Point(usage.prompt, self._outcome.bill.dollars))

    def _go_back(self, kept: int, inputs: Sequence[Item]) -> None:
        history = self._wire.history
        ends = [at + 1 for at, message in enumerate(history) if message not in self._log.invented]
        length = ends[kept - 1] if kept else 0
        is_rebuilt = not kept or any(message.role == "assistant" for message in inputs)
        self._wire.cut(length)
        self._log.forget_from(1 if is_rebuilt else length + 1)
        if is_rebuilt:  # It is a new conversation, whose messages are numbered afresh.
            self._context.close()
            self._context = self._open()

    def _request(self) -> tuple[Usage, Callable[[Usage], object]]:
        """Send the history. Return its usage, and a function that tells ctxfold of it."""
        body = self._wire.body(self._system, self._tools, self._occasion.tariff)
        if self._strategy == BASELINE:
            return self._send(body).usage, lambda usage: None
        request = self._context.prepare_body(body, model=self._occasion.tariff.profile)
        self._bill.edits += self._log.add(self._request_number, request.changes, self._wire.history)
        receipt = self._send(request.body)
        return receipt.usage, lambda usage: request.record(receipt.untrimmed(usage))

    def _send(self, body: Json) -> Receipt:
        prompt = self._wire.read(body, self._occasion.tariff.profile)
        receipt = self._provider.send(prompt, self._occasion)
        self._sight.update(receipt.gone, receipt.new, self._request_number)
        return receipt

    def _charge(self, usage: Usage, output: int) -> Usage:
        bill, profile = self._bill, self._occasion.tariff.profile
        whole, for_input = usage._replace(output=output), profile.dollars(usage)
        bill.requests += 1
        bill.input_dollars += for_input
        bill.output_dollars += profile.dollars(whole) - for_input
        bill.prompt_tokens += usage.prompt
        bill.cached_tokens += usage.cache_read
        bill.peak_tokens = max(bill.peak_tokens, usage.prompt)
        bill.over_window += usage.prompt > profile.window
        return whole

    def _recall(self, lacked: set[str], *, is_listed: bool) -> Item:
        """Add one round of parallel calls that fetch whole messages, and return their reply."""
        history, log = self._wire.history, self._log
        recorded = [message for message in history if message not in log.invented]
        sources = self._script.needs.sources(lacked, recorded)
        calls, results = [], []
        for number, source in sorted((history.index(source) + 1, source) for source in sources):
            ref = message_ref(number)
            call_id = f"recall_{len(history)}_{ref}"
            calls.append(Call(call_id, DEFAULT_NAMES.recall, json.dumps({"ref": ref})))
            results.append(Item("result", readable(source), call_id=call_id))
            if is_listed:
                self._outcome.misses.append(self._miss(number, sources[source]))
        asking = Item("assistant", "", calls=tuple(calls))
        self._bill.recalls += 1
        log.invented.update([asking, *results])
        self._wire.extend([asking, *results])
        return asking

    def _miss(self, number: int, lacked: set[str]) -> Miss:
        since = min(filter(None, map(self._sight.hidden_since.get, lacked)), default=None)
        source = self._log.quote(number, self._wire.history)
        return Miss(
            request=self._request_number,
            lacked=sorted(lacked),
            source=source._replace(text=_around(lacked, source.text)),
            hidden_by=self._log.that_hid(number, since),
        )

    def _summarize(self, request: SummaryRequest) -> Summary:
        size = min(self._script.summary_tokens, request.max_output)
        self._bill.summaries += 1
        messages = request.messages
        if self._wire.format == "openai" and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": ""}, *messages]
        usage = self._send({"system": request.system, "messages": messages}).usage
        return Summary(_filler(STAND_IN, size), self._charge(usage, size))


def _around(lacked: set[str], text: str) -> str:
    """Return `text` from a few lines before the first of those strings."""
    first = min((at for at in map(text.find, lacked) if at >= 0), default=0)
    if first <= LEAD_IN_CHARACTERS:
        return text
    start = first - LEAD_IN_CHARACTERS
    return "…\n" + text[text.find("\n", start, first) + 1 or start :]


def _filler(line: str, tokens: int) -> str:
    text = line * (tokens // 10 + 1)
    return text[: prefix_length(text, tokens)]
