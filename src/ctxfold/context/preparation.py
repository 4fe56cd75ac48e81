"""Makes one request: matches its history, runs the engine's step, renders and commits."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from ctxfold import telemetry
from ctxfold.context.conversation import Conversation, moved_tip
from ctxfold.context.drivers import Work
from ctxfold.context.outgoing import Outgoing
from ctxfold.context.request import Request, Submission, SummaryRequest
from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Change, Draft
from ctxfold.core.edits import Remember
from ctxfold.core.errors import ContextError
from ctxfold.core.items import Unit
from ctxfold.core.usage import Usage
from ctxfold.engine.accounts import Charge, Dollars, OpenCall, Sent
from ctxfold.engine.attempt import Attempt
from ctxfold.engine.calibration import MOST_REFUSALS, Lesson, RefusedRequest
from ctxfold.engine.effects import Summary, SummaryCall, Transition
from ctxfold.engine.failures import as_exception, unrecoverable, usage_warnings
from ctxfold.engine.summaries import failure
from ctxfold.engine.transitions import NEW_WINDOW
from ctxfold.providers import Refusal, read_refusal, read_usage
from ctxfold.sessions import events
from ctxfold.sessions.branch import Branch
from ctxfold.sessions.events import Event
from ctxfold.sessions.matching import Match
from ctxfold.sessions.rendering import REFUSED_REASONING
from ctxfold.sessions.session import Session
from ctxfold.store import Conflict


@dataclass(frozen=True, slots=True)
class _Recovery:
    refusal: Refusal
    count: int
    """How many times this history has been refused."""
    error: BaseException
    """What to raise if no better request can be made."""
    tokens: int
    sent: object
    """The messages and the marks that were refused."""
    known_before: Lesson


class Preparation:
    """Makes one request. It is the `Host` of the engine's attempt."""

    def __init__(
        self, conversation: Conversation, prompt: Submission, recovery: _Recovery | None = None
    ) -> None:
        self._conversation, self._prompt, self._recovery = conversation, prompt, recovery
        self.successor: Request | None = None
        self._session, self._ticket, self._sent = conversation.session, 0, Sent(0, 0, 0)
        self._unsaved: list[Event] = []
        self._saved_in: Session | None = None
        """Once the history is stored, a later attempt must not make it the newest again."""
        self._transition: tuple[int, Transition] | None = None
        self._now = 0.0
        self._units: list[Unit] = []
        self._outgoing: Outgoing | None = None
        self._call_made: OpenCall | None = None

    def run(self) -> Work[Request]:
        conversation, model = self._conversation, self._prompt.profile.name
        changes: tuple[Change, ...] = ()
        self._now = conversation.clock()
        try:
            with telemetry.span("prepare", self._session.name, model) as span, conversation.lock:
                for attempt in conversation.attempts():
                    self._end_transition("superseded")  # by the plan of the writer who won
                    with attempt, conversation.borrow() as branch:
                        request = yield from self._attempt(branch)
                        break
                changes = request.changes
                span["ctxfold.tokens"], span["ctxfold.edits"] = request.tokens, len(changes)
                span["ctxfold.unmanaged_tokens"] = request.unmanaged_tokens
                yield from self._after_transition()
            telemetry.count_request(model, changes)
            return request
        finally:
            self._outgoing = None
            conversation.report(changes)

    def preview(self) -> Request:
        """Render the history under the stored plans, and store nothing."""
        conversation, profile = self._conversation, self._prompt.profile
        self._now = conversation.clock()
        with conversation.lock:
            conversation.catch_up()
            with conversation.borrow(keep=False) as branch:
                self._session, match = branch.session, Match(branch, self._prompt.history)
                draft = Draft(branch.refresh(profile.window))
                for planned in match.hiding():
                    draft.surface.apply(planned.edit)
                self._outgoing = Outgoing(self._prompt, conversation.engine, branch, match)
                return self._request(branch, draft, self._conditions(branch))[0]

    def record(self, usage: Usage | None, refused: bool = False) -> None:
        conversation, profile = self._conversation, self._prompt.profile
        with conversation.lock:
            was_open = self._ticket in self._session.accounts.open
            conversation.settle(self._session, self._ticket, usage, refused)
            model = self._session.accounts.model(profile)
            for warning in usage_warnings(model, profile, conversation.format.name):
                conversation.warn(*warning)
        if usage and was_open:
            telemetry.count_usage(profile.name, usage, self.dollars._asdict())
        conversation.report()

    @property
    def dollars(self) -> Dollars:
        return self._call_made.dollars if self._call_made else Dollars()

    def recover(self, request: Request, error: object) -> Work[Request]:
        conversation, prompt, earlier = self._conversation, self._prompt, self._recovery
        if not (refusal := read_refusal(error)) or not conversation.engine.changes_requests:
            raise as_exception(error)
        count, now = earlier.count if earlier else 0, conversation.clock()
        media = [media for unit in self._units for media in unit.media]
        size = sum(m.bytes for m in media) + 4 * (self._sent.tokens - sum(m.tokens for m in media))
        images = sum(m.kind == "image" for m in media)
        with conversation.lock:
            conversation.settle(self._session, self._ticket, None, refused=True)
            model = conversation.session.accounts.model(prompt.profile)
            before = earlier.known_before if earlier else Lesson(model.ceiling, model.rules)
            refused = RefusedRequest(now, self._sent.tokens, prompt.max_output, count, size, images)
            lesson = (
                model.lesson_of(prompt.profile, refusal, refused) if count < MOST_REFUSALS else None
            )
            self._learn(lesson or before)
        hopeless = unrecoverable(refusal, error, request.tokens)
        if not lesson:
            raise hopeless
        recovery = _Recovery(
            refusal, count + 1, hopeless, refused.tokens, (request.messages, request.marks), before
        )
        try:
            self.successor = yield from Preparation(conversation, prompt, recovery).run()
        except Exception as failed:
            # A limit that no request can meet would only disable the session.
            if failed is hopeless or getattr(failed, "code", "") == "context_exhausted":
                with conversation.lock:
                    self._learn(before)
            raise
        return self.successor

    def begin(self, transition: Transition) -> Work[bool]:
        self._flush(events.TransitionBegan(transition.kind, transition.cause, transition.window))
        self._transition = len(self._session.transitions) - 1, transition
        if not (hook := self._conversation.before_transition):
            return True
        try:
            return (yield from self._call(partial(hook, transition))) is not False
        except Exception as error:
            raise ContextError("cancelled", f"before_transition raised {error!r}.") from error

    def skip(self) -> Work[None]:
        yield from ()
        self._flush(events.SummarySkipped())

    def reserve(self, call: SummaryCall, charge: Charge) -> Work[int]:
        yield from ()
        self._require_running()
        self._flush(events.Reserved(*charge))
        return self._session.accounts.issued

    def ask(self, call: SummaryCall) -> Work[Summary | Exception]:
        prompt = self._prompt
        assert prompt.summarize and self._outgoing, (
            "the engine asks only if the conditions allow it"
        )
        shown = self._outgoing.summary(call.units, call.instruction, self._now)
        tools, system = (prompt.tools, prompt.system) if call.units else (None, None)
        request = SummaryRequest(shown.messages, tools, system, call.max_output, shown.positions)
        try:
            return _as_summary((yield from self._call(partial(prompt.summarize, request))))
        except Exception as error:
            problem = f"The summariser failed: {error!r:.300}"
            self._conversation.warn(problem, problem)
            return error

    def settle(self, ticket: int, usage: Usage | None) -> Work[None]:
        yield from ()
        self._conversation.settle(self._session, ticket, usage)
        self._require_running()

    def _attempt(self, branch: Branch) -> Work[Request]:
        conversation, prompt, session = self._conversation, self._prompt, branch.session
        self._require_running()
        self._session, match = session, Match(branch, prompt.history)
        self._unsaved = match.events + (moved_tip(branch) if self._saved_in is not session else [])
        window = prompt.profile.window
        given = branch.memory_of(session.setup.profile.window, window) if session.setup else []
        surface = branch.refresh(window)
        if given := given + (match.hiding() if match.gaps or session.dropped else []):
            self._commit(
                branch.plan_events(given, window if window < session.largest_window else None)
            )
            surface = branch.refresh(window)
        attempt = Attempt(conversation.engine, session.accounts, prompt.profile, self)
        conditions, plan, draft = self._conditions(branch), branch.plan, Draft(surface)
        self._outgoing = Outgoing(prompt, conversation.engine, branch, match)
        try:
            if not self._is_retry(branch, conditions):
                draft = yield from attempt.run(surface, conditions)
            if self._transition:
                conversation.catch_up()
                branch.refresh(prompt.profile.window)
                if conversation.session is not session or branch.plan != plan:
                    raise Conflict  # another writer stored a plan while we waited for the summary
            return self._finish(branch, draft, conditions, attempt.outcome)
        except (Conflict, GeneratorExit):
            raise
        except BaseException as error:
            code = error.code if isinstance(error, ContextError) else "cancelled"
            if code == "context_exhausted" and conversation.engine.settings.shadow:
                return self._finish(branch, Draft(surface), conditions, "")
            if code != "storage_failed":  # keep the messages, and say how the transition ended
                with suppress(Conflict):
                    self._flush()
                self._end_transition("cancelled" if code == "cancelled" else "failed")
            raise

    def _conditions(self, branch: Branch) -> Conditions:
        conversation, prompt, engine = self._conversation, self._prompt, self._conversation.engine
        system = sum(
            item.tokens for message in branch.system for item in branch.format.read(message)
        )
        conditions = self._session.accounts.conditions(
            prompt.profile, prompt.overhead + system, prompt.max_output, self._now
        )
        if conditions.room < conditions.window // 10 and engine.strategy != "off":
            conversation.warn(
                "crowded",
                "The system prompt, the tools and the reply take nearly the whole window, and "
                "ctxfold cannot shorten those.",
            )
        can_summarize = bool(prompt.summarize) and engine.changes_requests
        return conditions._replace(refused=bool(self._recovery), can_summarize=can_summarize)

    def _is_retry(self, branch: Branch, conditions: Conditions) -> bool:
        """Tell whether this very request was prepared last, and can be sent again as it was."""
        last, setup, surface = self._session.last_request, self._session.setup, branch.surface
        if not (last and setup and (last.tip, last.plan) == (branch.tip, branch.plan)):
            return False
        if conditions.refused or conditions.cache_expired or NEW_WINDOW in surface.memory:
            return False
        return setup.profile == self._prompt.profile and surface.tokens <= conditions.room

    def _finish(
        self, branch: Branch, draft: Draft, conditions: Conditions, outcome: str
    ) -> Request:
        session, prompt, recovery = self._session, self._prompt, self._recovery
        accounts, window = session.accounts, prompt.profile.window
        if recovery and recovery.refusal.kind == "reasoning":
            draft.apply(Remember(REFUSED_REASONING, str(len(draft.surface.transcript))))
        # What only this model's window calls for must not be hidden from a larger model.
        pressed = NEW_WINDOW not in branch.surface.memory and any(
            change.cause in ("window", "summary", "reset") for change in draft.changes
        )
        is_own = pressed or window < session.largest_window
        new = branch.plan_events(draft.plan, window if is_own else None)
        plan = len(session.plans) + len(new) - 1 if new else branch.plan
        if self._transition:
            new.append(events.TransitionEnded(self._transition[0], outcome, closed=False))
        request, sent = self._request(branch, draft, conditions)
        charge = accounts.charge(
            prompt.profile, "request", self._sent.tokens, prompt.max_output or 0
        )
        try:
            if recovery and not _is_better(request, self._sent, recovery):
                raise recovery.error
            accounts.require(self._conversation.engine.settings.budget, charge)
        except Exception:
            self._commit(new if self._transition else [])  # a summary that was paid for is kept
            raise
        for part, value in prompt.preamble.items():
            if value is not session.preamble.get(part) and value != session.preamble.get(part):
                new.append(events.PreambleChanged(part, value))
        sent.plan = plan
        self._commit([*new, events.Reserved(*charge), sent])
        self._ticket, self._call_made = accounts.issued, accounts.open[accounts.issued]
        branch.refresh(window)
        return request

    def _request(
        self, branch: Branch, draft: Draft, conditions: Conditions
    ) -> tuple[Request, events.RequestSent]:
        prompt, outgoing, last = self._prompt, self._outgoing, self._session.last_request
        assert outgoing, "an attempt has begun"
        surface, overhead = draft.surface, conditions.overhead
        tokens = unchanged = overhead + surface.tokens
        if last and last.overhead != overhead:
            unchanged = 0
        elif draft.changes or not last or (last.tip, last.plan) != (branch.tip, branch.plan):
            unchanged -= surface.size(surface.cached)
        self._sent, self._units = Sent(self._now, tokens, unchanged), surface.units
        forecast = outgoing.send(surface, self._sent, overhead)
        corrected = self._session.accounts.model(prompt.profile).corrected
        request = Request(
            messages=outgoing.shown.messages,
            tokens=corrected(outgoing.unmanaged_tokens if forecast.sent_whole else tokens),
            changes=draft.changes,
            repairs=outgoing.repairs,
            positions=outgoing.shown.positions,
            marks=outgoing.marks,
            unmanaged_tokens=corrected(outgoing.unmanaged_tokens),
            room=corrected(conditions.room + overhead),
            _body=outgoing.body,
            _made=self,
        )
        return request, events.RequestSent(
            self._sent, branch.tip, branch.plan, overhead, prompt.max_output, forecast
        )

    def _after_transition(self) -> Work[None]:
        if not self._transition:
            return
        index, transition = self._transition
        outcome = self._session.transitions[index]["outcome"]
        try:
            if outcome == "committed" and (hook := self._conversation.after_transition):
                yield from self._call(partial(hook, transition))
        except Exception as error:
            problem = f"after_transition raised {error!r}; the transition stands."
            self._conversation.warn(problem, problem)
            outcome = "committed, hook failed"
        finally:
            self._end_transition(outcome)

    def _end_transition(self, outcome: str) -> None:
        if self._transition:
            index, self._transition = self._transition[0], None
            if self._session.transitions[index]["outcome"] == "committed":
                outcome = outcome if outcome.startswith("committed") else "committed"
            ended = events.TransitionEnded(index, outcome, closed=True)
            self._conversation.append(self._session, lambda: [ended], self._prompt.profile)

    def _learn(self, lesson: Lesson) -> None:
        learned = events.Learned(lesson)
        self._conversation.append(
            self._conversation.session, lambda: [learned], self._prompt.profile
        )

    def _call(self, callback: Callable[[], Any]) -> Work[Any]:
        """Have the driver run the user's code, and let other threads in meanwhile."""
        self._conversation.lock.release()
        try:
            result = yield callback
            self._now = self._conversation.clock()
            return result
        finally:
            self._conversation.lock.acquire()

    def _commit(self, new: list[Event]) -> None:
        """Store the history and events that depend on the session's present state."""
        self._conversation.commit(self._unsaved + new, self._prompt.profile)
        self._unsaved, self._saved_in = [], self._session

    def _flush(self, *new: Event) -> None:
        """Store the history and events that hold whatever other writers have added."""
        for attempt in self._conversation.attempts():
            if self._conversation.session is not self._session:
                raise Conflict
            with attempt:
                self._commit(list(new))
                break

    def _require_running(self) -> None:
        if self._conversation.cancelled:
            raise ContextError("cancelled", "The run was cancelled.")


def _is_better(request: Request, sent: Sent, recovery: _Recovery) -> bool:
    if recovery.refusal.kind == "tokens":
        return sent.tokens < recovery.tokens
    return (request.messages, request.marks) != recovery.sent


def _as_summary(reply: object) -> Summary:
    if isinstance(reply, str) or reply is None:
        return Summary(reply or "")
    if not hasattr(reply, "text") or not isinstance(reply.text, str | None):
        raise failure(f"summarize returned a {type(reply).__name__}, not text or a ctxfold.Summary")
    usage = read_usage(getattr(reply, "usage", None))
    return Summary(reply.text or "", usage, getattr(reply, "stop_reason", None))
