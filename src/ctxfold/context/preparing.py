"""One call of `prepare`: drives the engine's step, meters its calls, and commits the outcome."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ctxfold.context.conversation import MOST_CONFLICTS, Conversation
from ctxfold.context.drivers import Work
from ctxfold.context.options import Options, logger
from ctxfold.context.rendering import Rendering
from ctxfold.context.requests import Request, SummaryRequest
from ctxfold.context.session import Event, Session
from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.errors import ContextError
from ctxfold.engine.effects import Summary, SummaryCall, Transition
from ctxfold.engine.gauge import Sent
from ctxfold.engine.meter import Purpose
from ctxfold.engine.summaries import failure
from ctxfold.engine.transitions import NEW_WINDOW
from ctxfold.providers import read_usage
from ctxfold.store import Conflict


@dataclass(frozen=True, slots=True)
class Prompt:
    """What `prepare` was called with."""

    history: list[Any]
    tools: Any
    system: Any
    max_output: int | None
    overhead: int
    """The tokens of `tools` and `system`."""


@dataclass(slots=True)
class Preparation:
    conversation: Conversation
    options: Options
    prompt: Prompt
    refused: bool = False
    _session: Session | None = None
    """The state that this attempt began with. A deleted session is replaced by another."""
    _unsaved: list[Event] = field(default_factory=list)
    _history_saved: bool = False
    _transition: tuple[int, Transition] | None = None
    _vetoed: bool = False

    def run(self) -> Work[Request]:
        try:
            for _ in range(MOST_CONFLICTS):
                try:
                    return (yield from self._attempt())
                except Conflict:  # the next attempt finds the winner's plan on its path
                    self.conversation.forget()
                    self._close_transition("superseded")
            raise self.conversation.database.failure("other writers keep changing the session")
        except BaseException as error:
            self._give_up(error)
            raise

    def _attempt(self) -> Work[Request]:
        conversation = self.conversation
        self._require_running()
        self._unsaved = conversation.follow(self.prompt.history)
        if conversation.session is not self._session:
            self._session, self._history_saved = conversation.session, False
        if self._history_saved:  # a message saved since then must stay the newest
            self._unsaved = [event for event in self._unsaved if event[0] != "tip"]
        view = conversation.path.view
        surface, plan, conditions = view.refresh(), view.plan, self._conditions()
        draft = (
            Draft(surface) if self._is_retry(conditions) else (yield from self._step(conditions))
        )
        if self._transition:
            conversation.catch_up()
            if conversation.path.view is not view or (view.refresh() and view.plan != plan):
                raise Conflict
        request = self._commit(draft, conditions)
        yield from self._after_transition()
        return request

    def _conditions(self) -> Conditions:
        path, options = self.conversation.path, self.options
        system = sum(item.tokens for message in path.system for item in path.format.read(message))
        overhead, max_output = self.prompt.overhead + system, self.prompt.max_output
        conditions = path.session.gauge.conditions(
            options.profile, overhead, max_output, options.clock()
        )
        if path.is_sliding:
            options.warn_once(
                "The history keeps losing its oldest messages, so no summary of it can be reused "
                "and none is requested. Pass the whole history; ctxfold does the trimming."
            )
        if conditions.room < conditions.window // 10 and options.engine.strategy != "off":
            options.warn_once(
                "The system prompt, the tools and the reply take nearly the whole window, and "
                "ctxfold cannot shorten those."
            )
        can_summarize = bool(options.summarize) and not path.is_sliding
        return conditions._replace(refused=self.refused, can_summarize=can_summarize)

    def _is_retry(self, conditions: Conditions) -> bool:
        """Tell whether this very request was prepared last, and can be sent again as it was."""
        path, last = self.conversation.path, self.conversation.session.last_request
        return (
            last is not None
            and (last.tip, last.plan) == (path.tip, path.view.plan)
            and path.view.surface.tokens <= conditions.room
            and not (
                conditions.refused
                or conditions.cache_expired
                or NEW_WINDOW in path.view.surface.memory
            )
        )

    def _step(self, conditions: Conditions) -> Work[Draft]:
        steps = self.options.engine.step(self.conversation.path.view.surface, conditions)
        outcome: Any = None
        try:
            while True:
                effect = steps.send(outcome)
                if isinstance(effect, Transition):
                    outcome = yield from self._before_transition(effect)
                else:
                    outcome = yield from self._summary(effect)
        except StopIteration as finished:
            draft: Draft = finished.value
            return draft
        except ContextError as error:
            if self._vetoed and error.code == "context_exhausted":
                message = "before_transition cancelled the transition that this request needs."
                raise ContextError("cancelled", message) from error
            raise

    def _before_transition(self, transition: Transition) -> Work[bool]:
        started = ["transition", transition.kind, transition.cause, transition.window]
        self._flush(lambda: [started])
        self._transition = len(self.conversation.session.transitions) - 1, transition
        if hook := self.options.before_transition:
            try:
                self._vetoed = (yield from self._call(partial(hook, transition))) is False
            except Exception as error:
                raise ContextError("cancelled", f"before_transition raised {error!r}.") from error
        return not self._vetoed

    def _summary(self, call: SummaryCall) -> Work[Summary | Exception]:
        self._require_running()
        assert self.options.summarize, "the engine asks only if the conditions allow it"
        prompt, conversation = self.prompt, self.conversation
        shown = conversation.renderer.excerpt(call.units, prompt.history)
        messages = [*shown.messages, conversation.path.format.note(call.instruction)]
        tools, system = (prompt.tools, prompt.system) if call.units else (None, None)
        request = SummaryRequest(messages, tools, system, call.max_output, [*shown.positions, None])
        try:
            self._flush(lambda: [self._reserve("summary", call.prompt_tokens, call.max_output)])
        except ContextError as error:
            return error
        ticket, usage = conversation.session.meter.issued, None
        try:
            reply = _as_summary((yield from self._call(partial(self.options.summarize, request))))
            usage = read_usage(reply.usage)
        except Exception as error:
            logger.warning("The summariser failed: %.300r", error)
            return error
        finally:
            conversation.settle(ticket, usage, self.options.profile)
        self._require_running()
        return reply

    def _call(self, callback: Callable[[], Any]) -> Work[Any]:
        with self.conversation.set_aside():
            return (yield callback)

    def _commit(self, draft: Draft, conditions: Conditions) -> Request:
        conversation = self.conversation
        path, session = conversation.path, conversation.session
        events = path.view.plan_events(draft)
        plan = len(session.plans) + len(events) - 1 if events else path.view.plan
        if self._transition:
            events.append(["outcome", self._transition[0], self._outcome(draft), False])
        sent = Sent.of(draft.surface, conditions.overhead, self.options.clock())
        try:
            events.append(self._reserve("request", sent.tokens, self.prompt.max_output or 0))
        except ContextError:
            conversation.commit(self._unsaved + events)  # a summary that was paid for is kept
            self._unsaved = []
            raise
        events.append(
            ["request", sent, path.tip, plan, conditions.overhead, self.prompt.max_output]
        )
        conversation.commit(self._unsaved + events, path.view.snapshot_if_due())
        self._unsaved = []
        path.view.refresh()
        history = self.prompt.history
        if self.options.engine.strategy == "off":
            shown, repairs = Rendering(list(history), range(len(history))), tuple[str, ...]()
        else:
            shown, repairs = conversation.renderer.request(history)
        record = partial(conversation.settle, session.meter.issued, profile=self.options.profile)
        tokens = session.gauge.corrected(sent.tokens)
        return Request(shown.messages, tokens, draft.changes, repairs, record, shown.positions)

    def _outcome(self, draft: Draft) -> str:
        if any(change.cause in ("summary", "reset") for change in draft.changes):
            return "committed"
        return "cancelled" if self._vetoed else "failed"

    def _after_transition(self) -> Work[None]:
        if not self._transition:
            return
        index, transition = self._transition
        outcome = self.conversation.session.transitions[index]["outcome"]
        if outcome == "committed" and (hook := self.options.after_transition):
            try:
                yield from self._call(partial(hook, transition))
            except Exception as error:
                logger.warning("after_transition raised %r; the transition stands.", error)
                outcome = "committed, hook failed"
        self._close_transition(outcome)

    def _close_transition(self, outcome: str) -> None:
        if self._transition:
            index, self._transition = self._transition[0], None
            assert self._session, "an attempt has begun"
            if self._session.transitions[index]["outcome"].startswith("committed"):
                outcome = outcome if outcome.startswith("committed") else "committed"
            event = ["outcome", index, outcome, True]
            self.conversation.append(lambda: [] if self._was_deleted() else [event])

    def _was_deleted(self) -> bool:
        return self.conversation.session is not self._session

    def _give_up(self, error: BaseException) -> None:
        """Keep the messages of a step that failed, and log how its transition ended."""
        try:
            code = error.code if isinstance(error, ContextError) else "cancelled"
            if code != "storage_failed" and not isinstance(error, GeneratorExit):
                with suppress(Conflict):
                    self._flush(list)
                self._close_transition("cancelled" if code == "cancelled" else "failed")
        finally:
            self.conversation.forget()

    def _reserve(self, purpose: Purpose, tokens: int, output: int) -> Event:
        session = self.conversation.session
        charge = session.gauge.charge(self.options.profile, purpose, tokens, output)
        session.meter.require(self.options.engine.settings.budget, charge)
        return ["reserve", *charge]

    def _flush(self, make_events: Callable[[], list[Event]]) -> None:
        """Store the new messages and these events now, ahead of the plan."""
        conversation = self.conversation
        for _ in range(MOST_CONFLICTS):
            if self._was_deleted():
                raise Conflict
            try:
                conversation.commit(self._unsaved + make_events())
            except Conflict:
                conversation.catch_up()
            else:
                self._unsaved, self._history_saved = [], True
                return
        raise conversation.database.failure("other writers keep changing the session")

    def _require_running(self) -> None:
        if self.options.cancelled.is_set():
            raise ContextError("cancelled", "The run was cancelled.")


def _as_summary(reply: object) -> Summary:
    if isinstance(reply, str) or reply is None:
        return Summary(reply or "")
    if not hasattr(reply, "text") or not isinstance(reply.text, str | None):
        raise failure(f"summarize returned a {type(reply).__name__}, not text or a ctxfold.Summary")
    return Summary(
        reply.text or "", getattr(reply, "usage", None), getattr(reply, "stop_reason", None)
    )
