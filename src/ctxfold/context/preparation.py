"""Makes one request: matches its history, runs the engine's step, renders and commits."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ctxfold import telemetry
from ctxfold.context.composer import Composer
from ctxfold.context.conversation import Conversation, moved_tip
from ctxfold.context.drivers import Work
from ctxfold.context.flight import Flight, Recovery
from ctxfold.context.request import Request, Submission, SummaryRequest
from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Change, Draft
from ctxfold.core.edits import Remember
from ctxfold.core.errors import ContextError
from ctxfold.core.items import Json
from ctxfold.core.surface import Surface
from ctxfold.core.usage import Usage
from ctxfold.engine.accounts import Charge, Forecast, Sent
from ctxfold.engine.attempt import Attempt
from ctxfold.engine.effects import Summary, SummaryCall, Transition
from ctxfold.engine.summaries import failure
from ctxfold.engine.transitions import NEW_WINDOW
from ctxfold.providers import read_usage
from ctxfold.sessions import events
from ctxfold.sessions.branch import Branch
from ctxfold.sessions.events import Event
from ctxfold.sessions.matching import Match
from ctxfold.sessions.rendering import REFUSED_REASONING
from ctxfold.sessions.session import Session
from ctxfold.store import Conflict


class Preparation:
    """Makes one request. It is the `Host` of the engine's attempt."""

    _composer: Composer
    """That of the attempt under way."""

    def __init__(
        self, conversation: Conversation, given: Submission, recovery: Recovery | None = None
    ) -> None:
        self._conversation, self._given, self._recovery = conversation, given, recovery
        self._session, self._now = conversation.session, conversation.clock()
        self._unsaved: list[Event] = []
        self._saved_in: Session | None = None
        """Where the history was stored. A later attempt must not make it the newest there again."""
        self._transition: tuple[int, Transition] | None = None
        self._is_allowed: bool | None = None
        """What `before_transition` said, once it has been asked."""

    def run(self) -> Work[Request]:
        conversation, model = self._conversation, self._given.profile.name
        changes: tuple[Change, ...] = ()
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
            conversation.report(changes)

    def preview(self) -> Json:
        """Return the body under the stored plans, and store nothing."""
        conversation = self._conversation
        with conversation.lock:
            conversation.catch_up()
            with conversation.borrow(keep=False) as branch:
                self._session, match = branch.session, Match(branch, self._given.history)
                draft = Draft(branch.refresh(self._session.view_of(self._given.profile)))
                for planned in match.hiding():
                    draft.surface.apply(planned.edit)
                self._composer = Composer(self._given, conversation.engine, branch, match)
                self._compose(branch, draft, self._conditions(branch).overhead)
                return self._composer.body or {}

    def begin(self, transition: Transition) -> Work[bool]:
        self._flush(events.TransitionBegan(transition.kind, transition.cause, transition.window))
        self._transition = len(self._session.transitions) - 1, transition
        hook = self._conversation.before_transition
        # The hook may store something, such as a note. The step then starts again, without it.
        if hook and self._is_allowed is None and self._conversation.engine.changes_requests:
            try:
                self._is_allowed = (yield from self._call(partial(hook, transition))) is not False
            except Exception as error:
                raise ContextError("cancelled", f"before_transition raised {error!r}.") from error
        return self._is_allowed is not False

    def skip(self) -> Work[None]:
        yield from ()
        self._flush(events.SummarySkipped())

    def reserve(self, call: SummaryCall, charge: Charge) -> Work[int]:
        yield from ()
        self._require_running()
        self._flush(events.Reserved(*charge))
        return self._session.accounts.issued

    def ask(self, call: SummaryCall) -> Work[Summary | Exception]:
        given = self._given
        assert given.summarize, "the engine asks only if the conditions allow it"
        shown = self._composer.summary(call.units, call.instruction, self._now)
        tools, system = (given.tools, given.system) if call.units else (None, None)
        request = SummaryRequest(shown.messages, tools, system, call.max_output, shown.positions)
        try:
            return _as_summary((yield from self._call(partial(given.summarize, request))))
        except Exception as error:
            problem = f"The summariser failed: {error!r:.300}"
            self._conversation.warn(problem, problem)
            return error

    def settle(self, ticket: int, usage: Usage | None) -> Work[None]:
        yield from ()
        self._conversation.settle(self._session, ticket, usage)
        self._require_running()

    def _attempt(self, branch: Branch) -> Work[Request]:
        conversation, given, session = self._conversation, self._given, branch.session
        self._require_running()
        self._session, match = session, Match(branch, given.history)
        self._unsaved = match.events + (moved_tip(branch) if self._saved_in is not session else [])
        view = session.view_of(given.profile)
        surface = self._surface(branch, match, view)
        attempt = Attempt(conversation.engine, session.accounts, given.profile, self)
        conditions, plan, draft = self._conditions(branch), branch.plan, Draft(surface)
        self._composer = Composer(given, conversation.engine, branch, match)
        try:
            if not self._is_retry(branch, conditions):
                draft = yield from attempt.run(surface, conditions)
            if self._transition:
                conversation.catch_up()
                branch.refresh(view)
                if conversation.session is not session or branch.plan != plan:
                    raise Conflict  # another writer stored a plan while we waited for the summary
            return self._finish(branch, view, draft, conditions, attempt.outcome)
        except (Conflict, GeneratorExit):
            raise
        except BaseException as error:
            code = error.code if isinstance(error, ContextError) else "cancelled"
            if (
                code in ("context_exhausted", "summary_failed")
                and conversation.engine.settings.shadow
            ):
                return self._finish(branch, view, Draft(surface), conditions, attempt.outcome)
            if code != "storage_failed":  # keep the messages, and say how the transition ended
                with suppress(Conflict):
                    self._flush()
                self._end_transition("cancelled" if code == "cancelled" else "failed")
            raise

    def _surface(self, branch: Branch, match: Match, view: int) -> Surface:
        """Return this view, with the notes saved in the last one and without dropped messages."""
        session = self._session
        last_view = session.view_of(session.setup.profile) if session.setup else view
        edits = branch.memory_of(last_view, view)
        branch.refresh(view)
        if edits := edits + (match.hiding() if match.gaps or session.dropped else []):
            self._commit(branch.plan_events(edits, view if view < session.largest_window else None))
            branch.refresh(view)
        return branch.surface

    def _conditions(self, branch: Branch) -> Conditions:
        conversation, given, engine = self._conversation, self._given, self._conversation.engine
        system = sum(
            item.tokens for message in branch.system for item in branch.format.read(message)
        )
        conditions = self._session.accounts.conditions(
            given.profile, given.overhead + system, given.max_output, self._now
        )
        if conditions.room < conditions.window // 10 and engine.strategy != "off":
            conversation.warn(
                "crowded",
                "The system prompt, the tools and the reply take nearly the whole window, and "
                "ctxfold cannot shorten those.",
            )
        can_summarize = bool(given.summarize) and engine.changes_requests
        return conditions._replace(refused=bool(self._recovery), can_summarize=can_summarize)

    def _was_sent_last(self, branch: Branch) -> bool:
        """Tell whether the last request had this history and this plan."""
        last = self._session.last_request
        return last is not None and (last.tip, last.plan) == (branch.tip, branch.plan)

    def _is_retry(self, branch: Branch, conditions: Conditions) -> bool:
        """Tell whether this very request was prepared last, and can be sent again as it was."""
        setup, surface = self._session.setup, branch.surface
        if not (setup and self._was_sent_last(branch)):
            return False
        if conditions.refused or conditions.cache_expired or NEW_WINDOW in surface.memory:
            return False
        return setup.profile == self._given.profile and surface.tokens <= conditions.room

    def _finish(
        self, branch: Branch, view: int, draft: Draft, conditions: Conditions, outcome: str
    ) -> Request:
        """Commit the draft with a reservation for its request, and return the request."""
        session, given, recovery = self._session, self._given, self._recovery
        accounts, composer, overhead = session.accounts, self._composer, conditions.overhead
        if recovery and recovery.refusal.kind == "reasoning":
            draft.apply(Remember(REFUSED_REASONING, str(len(draft.surface.transcript))))
        # What only this model's window calls for must not be hidden from a larger model.
        pressed = NEW_WINDOW not in branch.surface.memory and any(
            change.cause in ("window", "summary", "reset") for change in draft.changes
        )
        is_own = pressed or view < session.largest_window
        new = branch.plan_events(draft.plan, view if is_own else None)
        plan = len(session.plans) + len(new) - 1 if new else branch.plan
        if self._transition:
            new.append(events.TransitionEnded(self._transition[0], outcome, closed=False))
        sent, forecast = self._compose(branch, draft, overhead)
        charge = accounts.charge(given.profile, "request", sent.tokens, given.max_output or 0)
        try:
            content = composer.shown.messages, composer.marks
            if recovery and not recovery.is_met_by(sent.tokens, content):
                raise recovery.error
            accounts.require(self._conversation.engine.settings.budget, charge)
        except Exception:
            self._commit(new if self._transition else [])  # a summary that was paid for is kept
            raise
        for part, value in given.preamble.items():
            if value is not session.preamble.get(part) and value != session.preamble.get(part):
                new.append(events.PreambleChanged(part, value))
        request = events.RequestSent(sent, branch.tip, plan, overhead, given.max_output, forecast)
        self._commit([*new, events.Reserved(*charge), request])
        branch.refresh(view)
        return self._request(draft, conditions, sent, forecast)

    def _compose(self, branch: Branch, draft: Draft, overhead: int) -> tuple[Sent, Forecast]:
        surface, last = draft.surface, self._session.last_request
        tokens = unchanged = overhead + surface.tokens
        if last and last.overhead != overhead:
            unchanged = 0
        elif draft.changes or not self._was_sent_last(branch):
            unchanged -= surface.size(surface.cached)
        sent = Sent(self._now, tokens, unchanged)
        return sent, self._composer.send(surface, sent, overhead)

    def _request(
        self, draft: Draft, conditions: Conditions, sent: Sent, forecast: Forecast
    ) -> Request:
        conversation, given, composer = self._conversation, self._given, self._composer
        accounts = self._session.accounts
        flight = Flight(
            conversation=conversation,
            session=self._session,
            given=given,
            ticket=accounts.issued,
            call=accounts.open[accounts.issued],
            sent=sent,
            units=draft.surface.units,
            recovery=self._recovery,
            prepare_again=lambda recovery: Preparation(conversation, given, recovery).run(),
        )
        corrected = accounts.model(given.profile).corrected
        return Request(
            messages=composer.shown.messages,
            tokens=corrected(composer.unmanaged_tokens if forecast.sent_whole else sent.tokens),
            changes=draft.changes,
            repairs=composer.repairs,
            positions=composer.shown.positions,
            marks=composer.marks,
            unmanaged_tokens=corrected(composer.unmanaged_tokens),
            room=corrected(conditions.room + conditions.overhead),
            _body=composer.body,
            _flight=flight,
        )

    def _after_transition(self) -> Work[None]:
        if not self._transition:
            return
        index, transition = self._transition
        outcome = self._session.transitions[index]["outcome"]
        hook = self._conversation.after_transition
        try:
            if hook and outcome == "committed" and self._conversation.engine.changes_requests:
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
            self._conversation.append(self._session, lambda: [ended], self._given.profile)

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
        self._conversation.commit(self._unsaved + new, self._given.profile)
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


def _as_summary(reply: object) -> Summary:
    if isinstance(reply, str) or reply is None:
        return Summary(reply or "")
    if not hasattr(reply, "text") or not isinstance(reply.text, str | None):
        raise failure(f"summarize returned a {type(reply).__name__}, not text or a ctxfold.Summary")
    usage = read_usage(getattr(reply, "usage", None))
    return Summary(reply.text or "", usage, getattr(reply, "stop_reason", None))
