"""What becomes of a request after it is handed out: it is answered, discarded or refused."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ctxfold import telemetry
from ctxfold.context.conversation import Conversation
from ctxfold.context.drivers import Work
from ctxfold.context.request import Request, Submission
from ctxfold.core.items import Unit
from ctxfold.core.usage import Usage
from ctxfold.engine.accounts import OpenCall, Sent
from ctxfold.engine.calibration import MOST_REFUSALS, Lesson, RefusedRequest, is_explained
from ctxfold.engine.failures import as_exception, unrecoverable, usage_warnings
from ctxfold.providers import Refusal, read_refusal
from ctxfold.sessions.events import Learned
from ctxfold.sessions.session import Session


@dataclass(frozen=True, slots=True)
class Recovery:
    """Why a history is prepared again."""

    refusal: Refusal
    count: int
    """How many times this history has been refused."""
    error: BaseException
    """What to raise if no better request can be made."""
    tokens: int
    content: object
    """The messages and the marks that were refused."""
    known_before: Lesson
    """What was known of the model before the first of these refusals."""

    def is_met_by(self, tokens: int, content: object) -> bool:
        return tokens < self.tokens if self.refusal.kind == "tokens" else content != self.content


@dataclass(slots=True, kw_only=True)
class Flight:
    conversation: Conversation
    session: Session
    given: Submission
    ticket: int
    call: OpenCall
    sent: Sent
    units: list[Unit]
    recovery: Recovery | None
    prepare_again: Callable[[Recovery], Work[Request]]
    successor: Request | None = None

    def record(self, usage: Usage | None, refused: bool = False) -> None:
        conversation, accounts, profile = (
            self.conversation,
            self.session.accounts,
            self.given.profile,
        )
        with conversation.lock:
            was_open = self.ticket in accounts.open
            conversation.settle(self.session, self.ticket, usage, refused)
            for warning in usage_warnings(
                accounts.model(profile), profile, conversation.format.name
            ):
                conversation.warn(*warning)
        if usage and was_open:
            telemetry.count_usage(profile.name, usage, self.call.dollars._asdict())
        conversation.report()

    def recover(self, request: Request, error: object) -> Work[Request]:
        """Learn from a refusal, and prepare the same history under what was learned."""
        if not (refusal := read_refusal(error)) or not self.conversation.engine.changes_requests:
            raise as_exception(error)
        recovery = self._take(refusal, request, unrecoverable(refusal, error, request.tokens))
        try:
            self.successor = yield from self.prepare_again(recovery)
        except Exception as failed:
            # A limit that no request can meet would only disable the session.
            if failed is recovery.error or getattr(failed, "code", "") == "context_exhausted":
                self._learn(recovery.known_before)
            raise
        if not is_explained(refusal, self.sent.tokens):
            self._learn(recovery.known_before)
        return self.successor

    def _take(self, refusal: Refusal, request: Request, hopeless: BaseException) -> Recovery:
        """Store what a refusal teaches. Raise `hopeless` if it teaches nothing."""
        conversation, given, earlier = self.conversation, self.given, self.recovery
        count, tokens = earlier.count if earlier else 0, self.sent.tokens
        media = [media for unit in self.units for media in unit.media]
        size = sum(m.bytes for m in media) + 4 * (tokens - sum(m.tokens for m in media))
        images = sum(m.kind == "image" for m in media)
        refused = RefusedRequest(
            conversation.clock(), tokens, given.max_output, count, size, images
        )
        with conversation.lock:
            conversation.settle(self.session, self.ticket, None, refused=True)
            model = conversation.session.accounts.model(given.profile)
            before = earlier.known_before if earlier else Lesson(model.ceiling, model.rules)
            lesson = count < MOST_REFUSALS and model.lesson_of(given.profile, refusal, refused)
            self._learn(lesson or before)
        if not lesson:
            raise hopeless
        content = request.messages, request.marks
        return Recovery(refusal, count + 1, hopeless, tokens, content, before)

    def _learn(self, lesson: Lesson) -> None:
        conversation = self.conversation
        with conversation.lock:
            conversation.append(conversation.session, lambda: [Learned(lesson)], self.given.profile)
