"""A request, and the preparation that makes it: match the history, edit, render and commit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ctxfold.context import drivers, events
from ctxfold.context.branch import Branch
from ctxfold.context.conversation import Conversation, moved_tip
from ctxfold.context.drivers import Work
from ctxfold.context.events import Event
from ctxfold.context.matching import Match
from ctxfold.context.rendering import REFUSED_REASONING, Positions, Renderer, Rendering
from ctxfold.context.session import Session
from ctxfold.context.values import clone, plain
from ctxfold.core.cache import CacheMark
from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Change, Draft
from ctxfold.core.edits import Remember
from ctxfold.core.errors import ContextError, invalid
from ctxfold.core.items import Json
from ctxfold.core.profile import Profile
from ctxfold.core.surface import Surface
from ctxfold.core.usage import Usage
from ctxfold.engine.accounts import Charge, Sent
from ctxfold.engine.attempt import Attempt
from ctxfold.engine.calibration import MOST_REFUSALS, Lesson, RefusedRequest
from ctxfold.engine.effects import Summary, SummaryCall, Transition
from ctxfold.engine.summaries import failure
from ctxfold.engine.transitions import NEW_WINDOW
from ctxfold.formats.base import json_text
from ctxfold.providers import Refusal, read_refusal, read_usage, was_cut_off
from ctxfold.store import Conflict


@dataclass(frozen=True, slots=True)
class SummaryRequest:
    """Send all of this as it is: it repeats the agent's prefix, so the cache serves it."""

    messages: list[Any]
    tools: Any
    """The agent's tools, or None if the request stands alone."""
    system: Any
    """Likewise, the agent's separate system prompt."""
    max_output: int
    positions: Positions = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Prompt:
    """All that the caller gave for one request."""

    history: list[Any]
    tools: Any
    system: Any
    max_output: int | None
    body: Mapping[str, Any] | None
    profile: Profile
    summarize: Callable[[SummaryRequest], Any] | None
    other_marks: tuple[float, ...] | None
    overhead: int
    """The tokens of `tools` and `system`."""
    preamble: dict[str, Any]
    """Those two, as they are stored."""


@dataclass(frozen=True, slots=True)
class Request:
    """What to send for one history. Any number of them may be in flight at once."""

    messages: list[Any]
    """A message that needed no change is the caller's own object."""
    tokens: int
    """An estimate of the whole prompt."""
    changes: tuple[Change, ...]
    """The edits made for this request."""
    repairs: tuple[str, ...]
    """What was broken in the history, and is mended in `messages` only."""
    positions: Positions = field(repr=False)
    marks: tuple[tuple[int, float], ...] = field(repr=False)
    """The index in `messages` and the lifetime in seconds of each cache mark."""
    unmanaged_tokens: int = field(repr=False)
    """An estimate of the prompt, had the history been sent as it came."""
    room: int = field(repr=False)
    """The largest prompt that its model is thought to take."""
    _body: Json | None = field(repr=False)
    _made: Preparation = field(repr=False, compare=False)

    @property
    def body(self) -> Json:
        """The whole request, for one that came from `prepare_body`."""
        if self._body is None:
            raise invalid("Only prepare_body gives a request a body; send request.messages.")
        return self._body

    def record(self, usage: object) -> None:
        """Take the provider's usage for this request, or None if it gave none."""
        self._made.record(read_usage(usage))

    def recover(self, error: object) -> Request:
        """Return another request for this history, after the provider refused this one.

        `error` is the SDK's exception, an error body or event, or a reply that stopped at the
        window. An exception that no other request would avoid is raised again.
        """
        return drivers.run(self._made.recover(self, error))

    async def arecover(self, error: object) -> Request:
        """`recover`, without blocking the event loop."""
        return await drivers.run_async(self._made.recover(self, error), close_unsent)

    def latest(self) -> Request:
        """Return the request that has taken this one's place through `recover`, or itself."""
        return self._made.successor.latest() if self._made.successor else self


@dataclass(frozen=True, slots=True)
class _Recovery:
    refusal: Refusal
    count: int
    """How many times this history has been refused."""
    error: BaseException
    """What to raise if no better request can be made."""
    tokens: int
    messages: list[Any]
    known_before: Lesson


class Preparation:
    """Makes one request. It is the `Host` of the engine's attempt."""

    def __init__(
        self, conversation: Conversation, prompt: Prompt, recovery: _Recovery | None = None
    ) -> None:
        self._conversation, self._prompt, self._recovery = conversation, prompt, recovery
        self.successor: Request | None = None
        self._session, self._ticket, self._sent = conversation.session, 0, Sent(0, 0, 0)
        self._unsaved: list[Event] = []
        self._saved_in: Session | None = None
        """Once the history is stored, a later attempt must not make it the newest again."""
        self._transition: tuple[int, Transition] | None = None
        self._now = 0.0
        self._show: Callable[[Any], Rendering] | None = None

    def run(self) -> Work[Request]:
        conversation, changes = self._conversation, tuple[Change, ...]()
        self._now = conversation.clock()
        try:
            with conversation.lock:
                for attempt in conversation.attempts():
                    self._end_transition("superseded")  # by the plan of the writer who won
                    with attempt, conversation.borrow() as branch:
                        request = yield from self._attempt(branch)
                        break
                changes = request.changes
                yield from self._after_transition()
            return request
        finally:
            self._show = None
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
                return self._request(branch, match, draft, self._conditions(branch))[0]

    def record(self, usage: Usage | None) -> None:
        conversation, profile = self._conversation, self._prompt.profile
        with conversation.lock:
            conversation.settle(self._session, self._ticket, usage)
            model = self._session.accounts.model(profile)
            if model.truncated:
                conversation.warn(
                    "truncated",
                    "The server counted {1} tokens of a prompt of about {0}, so it seems to cut "
                    "prompts without saying so. Raise its context length, or pass the real one as "
                    "Profile(window=...).".format(*model.truncated),
                )
            if model.cache_fails and profile.provider not in ("", "local"):
                conversation.warn("cache", _why_no_cache(profile))
        conversation.report()

    def recover(self, request: Request, error: object) -> Work[Request]:
        conversation, prompt, earlier = self._conversation, self._prompt, self._recovery
        if not (refusal := read_refusal(error)) or not conversation.engine.changes_requests:
            raise _as_exception(error)
        count, now = earlier.count if earlier else 0, conversation.clock()
        sent = plain([conversation.format.dump(message) for message in request.messages])
        with conversation.lock:
            conversation.settle(self._session, self._ticket, None, refused=True)
            model = conversation.session.accounts.model(prompt.profile)
            before = earlier.known_before if earlier else Lesson(model.ceiling, model.rules)
            media = [m for s in sent for item in conversation.format.read(s) for m in item.media]
            size = len(json_text(sent))
            images = sum(m.kind == "image" for m in media)
            refused = RefusedRequest(now, self._sent.tokens, prompt.max_output, count, size, images)
            lesson = (
                model.lesson_of(prompt.profile, refusal, refused) if count < MOST_REFUSALS else None
            )
            self._learn(lesson or before)
        hopeless = _hopeless(refusal, error, request.tokens)
        if not lesson:
            raise hopeless
        recovery = _Recovery(refusal, count + 1, hopeless, refused.tokens, request.messages, before)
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
        assert prompt.summarize and self._show, "the engine asks only if the conditions allow it"
        shown = self._show(call.units)
        messages = [*shown.messages, self._conversation.format.note(call.instruction)]
        tools, system = (prompt.tools, prompt.system) if call.units else (None, None)
        request = SummaryRequest(messages, tools, system, call.max_output, [*shown.positions, None])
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
        surface = branch.refresh(prompt.profile.window)
        if session.dropped and (hiding := match.hiding()):
            self._commit(branch.plan_events(hiding))
            surface = branch.refresh(prompt.profile.window)
        attempt = Attempt(conversation.engine, session.accounts, prompt.profile, self)
        conditions, plan, draft = self._conditions(branch), branch.plan, Draft(surface)
        self._show = lambda units: _for_caller(
            match, prompt, Renderer(branch, surface, self._rules()).excerpt(units, match.whole)
        )
        try:
            if not self._is_retry(branch, conditions):
                draft = yield from attempt.run(surface, conditions)
            if self._transition:
                conversation.catch_up()
                branch.refresh(prompt.profile.window)
                if conversation.session is not session or branch.plan != plan:
                    raise Conflict  # another writer stored a plan while we waited for the summary
            return self._finish(branch, match, draft, conditions, attempt.outcome)
        except (Conflict, GeneratorExit):
            raise
        except BaseException as error:
            code = error.code if isinstance(error, ContextError) else "cancelled"
            if code == "context_exhausted" and conversation.engine.settings.shadow:
                return self._finish(branch, match, Draft(surface), conditions, "")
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
        self, branch: Branch, match: Match, draft: Draft, conditions: Conditions, outcome: str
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
        request, sent = self._request(branch, match, draft, conditions)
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
        self._ticket = accounts.issued
        branch.refresh(window)
        return request

    def _request(
        self, branch: Branch, match: Match, draft: Draft, conditions: Conditions
    ) -> tuple[Request, events.RequestSent]:
        prompt, engine, accounts = self._prompt, self._conversation.engine, self._session.accounts
        surface, overhead, last = draft.surface, conditions.overhead, self._session.last_request
        model, tokens = accounts.model(prompt.profile), overhead + surface.tokens
        unchanged = tokens - surface.size(surface.cached)
        if last and (last.tip, last.plan) == (branch.tip, branch.plan) and not draft.changes:
            unchanged = tokens
        same_start = not last or last.overhead == overhead
        self._sent = Sent(self._now, tokens, unchanged * same_start)
        whole = _unmanaged(branch, match, surface, overhead - engine.own_overhead)
        whole_sent = Sent(self._now, whole, whole * same_start if last else overhead)
        shown, repairs = Renderer(branch, surface, self._rules()).request(match.whole)
        shown = _for_caller(match, prompt, shown)
        marks = [CacheMark(tokens, prompt.profile.cache_seconds)]
        forecast = accounts.forecast(
            prompt.profile, self._sent, marks, whole_sent, prompt.profile.cache_seconds
        )
        if not engine.changes_requests:
            shown, repairs = Rendering(list(prompt.history), range(len(prompt.history))), ()
            managed = forecast.unmanaged if engine.strategy == "off" else forecast.managed
            forecast = forecast._replace(managed=managed, sent_whole=True)
        body = prompt.body and branch.format.with_messages(prompt.body, shown.messages)
        request = Request(
            shown.messages,
            model.corrected(tokens if engine.changes_requests else whole),
            draft.changes,
            repairs,
            shown.positions,
            (),
            model.corrected(whole),
            model.corrected(conditions.room + overhead),
            None if body is None else dict(body),
            self,
        )
        sent = events.RequestSent(
            self._sent, branch.tip, branch.plan, overhead, prompt.max_output, forecast
        )
        return request, sent

    def _rules(self) -> Profile:
        """Return the model's profile, as its refusals have corrected it."""
        rules = self._session.accounts.model(profile := self._prompt.profile).rules
        return replace(profile, **rules) if rules else profile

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


def close_unsent(request: Request) -> None:
    request.record(None)


def _for_caller(match: Match, prompt: Prompt, shown: Rendering) -> Rendering:
    """Give positions in the caller's own list, and copies of the messages that it does not have."""
    if match.is_own_list:
        return shown
    given = {id(message): index for index, message in enumerate(prompt.history)}
    positions = [given.get(id(message)) for message in shown.messages]
    messages = [m if id(m) in given else clone(m) for m in shown.messages]
    return shown._replace(messages=messages, positions=positions)


def _unmanaged(branch: Branch, match: Match, surface: Surface, overhead: int) -> int:
    gaps = (slice(branch.number_of(g.start) - 1, branch.number_of(g.stop) - 1) for g in match.gaps)
    dropped = sum(item.tokens for gap in gaps for item in surface.transcript[gap])
    return max(overhead, 0) + max(surface.account.plain_tokens - dropped, 0)


def _is_better(request: Request, sent: Sent, recovery: _Recovery) -> bool:
    if recovery.refusal.kind == "tokens":
        return sent.tokens < recovery.tokens
    return request.messages != recovery.messages


def _as_summary(reply: object) -> Summary:
    if isinstance(reply, str) or reply is None:
        return Summary(reply or "")
    if not hasattr(reply, "text") or not isinstance(reply.text, str | None):
        raise failure(f"summarize returned a {type(reply).__name__}, not text or a ctxfold.Summary")
    usage = read_usage(getattr(reply, "usage", None))
    return Summary(reply.text or "", usage, getattr(reply, "stop_reason", None))


def _as_exception(error: object) -> BaseException:
    """Return what to raise for a failure that another request would not avoid."""
    if isinstance(error, BaseException):
        return error
    for name in ("stop_reason", "stopReason", "finish_reason", "reason"):
        reason = error.get(name) if isinstance(error, Mapping) else getattr(error, name, None)
        if was_cut_off(reason):
            return ContextError("output_limit", "The reply was cut off at its output limit.")
    return ContextError("provider_failed", f"The provider failed: {str(error)[:500]}")


def _hopeless(refusal: Refusal, error: object, tokens: int) -> BaseException:
    if refusal.kind not in ("tokens", "bytes", "images"):
        return _as_exception(error)
    message = (
        f"The provider refused a prompt of about {tokens} tokens, and it cannot be made to fit"
    )
    if refusal.completion:
        message += f" beside a reply of {refusal.completion}. Ask for less output"
    return ContextError("context_exhausted", f"{message}.")


def _why_no_cache(profile: Profile) -> str:
    cause = "the system prompt, the tools or an early message changes from one request to the next"
    if profile.cache.marks == "needed":
        cause += ", or the cache marks do not reach the provider"
    return f"The provider serves next to nothing from its cache. The likely cause is that {cause}."
