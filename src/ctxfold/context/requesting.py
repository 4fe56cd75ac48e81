"""Takes what the caller hands to `prepare` and `recover`, and remembers the last request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ctxfold.context.conversation import Conversation
from ctxfold.context.drivers import Work
from ctxfold.context.options import Options
from ctxfold.context.preparing import Preparation, Prompt
from ctxfold.context.requests import Request
from ctxfold.context.values import plain, witness
from ctxfold.core.errors import ContextError, invalid
from ctxfold.core.tokens import estimate
from ctxfold.engine.gauge import MOST_REFUSALS
from ctxfold.formats.base import Malformed, json_text
from ctxfold.providers import read_overflow

_CUT_OFF = ("max_tokens", "length", "max_output_tokens")


class _Answer(NamedTuple):
    messages: list[Any]
    history: list[Any]


class Requester:
    def __init__(self, conversation: Conversation, options: Options) -> None:
        self._conversation, self._options = conversation, options
        self._prompt: Prompt | None = None
        self._measured: tuple[Any, int] = ([None, None], options.engine.own_overhead)
        self._last: _Answer | None = None
        self._adopted: _Answer | None = None

    def originals(self, history: Sequence[Any]) -> list[Any]:
        """Return a copy of `history`. If it begins with a request of ours, undo that request.

        Callers do write `history = request.messages`. Taken as it is, that would make our notes
        the user's words, and point their refs at other messages.
        """
        if not isinstance(history, list | tuple):
            raise invalid(f"history must be a list of messages, not {type(history).__name__}.")
        given = list(history)
        for answer in (self._last, self._adopted):
            if answer and given[: len(answer.messages)] == answer.messages:
                self._adopted = answer
                return answer.history + given[len(answer.messages) :]
        return given

    def prepare(
        self, history: list[Any], tools: Any, system: Any, max_output: int | None
    ) -> Work[Request]:
        if max_output is not None and (type(max_output) is not int or max_output <= 0):
            raise invalid(f"max_output must be a positive whole number, not {max_output!r}.")
        prompt = Prompt(history, tools, system, max_output, self._overhead(tools, system))
        return (yield from self._request(prompt, refused=False))

    def recover(self, error: object) -> Work[Request]:
        overflow, conversation = read_overflow(error), self._conversation
        if overflow is None or self._options.engine.strategy == "off":
            raise _as_exception(error)
        prompt, profile = self._prompt, self._options.profile
        gauge, last = conversation.session.gauge, conversation.session.last_request
        if not (prompt and gauge.last and last):
            raise invalid("There is no request to recover; call prepare first.")
        refused, key = gauge.last.tokens, gauge.key(profile, prompt.max_output)
        if gauge.refusals >= MOST_REFUSALS:
            raise _still_too_long(refused)
        ceiling = gauge.ceiling_after_refusal(key, refused, overflow.window or profile.window)
        conversation.append(lambda: [["settle", last.ticket, None, 0.0], ["refused", key, ceiling]])
        request = yield from self._request(prompt, refused=True)
        if (sent := conversation.session.gauge.last) and sent.tokens >= refused:
            request.record(None)
            raise _still_too_long(refused)
        return request

    def _request(self, prompt: Prompt, *, refused: bool) -> Work[Request]:
        request = yield from Preparation(self._conversation, self._options, prompt, refused).run()
        self._prompt = prompt
        edited = any(self._conversation.path.view.surface.saved.values())
        differs = edited and None in request.positions
        self._last = _Answer(request.messages.copy(), prompt.history) if differs else None
        self._options.report(request.changes)
        return request

    def _overhead(self, tools: Any, system: Any) -> int:
        if self._measured[0] != [tools, system]:
            try:
                texts = [
                    v if isinstance(v, str) else json_text(plain(v)) for v in (tools, system) if v
                ]
            except Malformed as error:
                raise invalid(f"tools or system cannot be sent: {error}.") from None
            own = self._options.engine.own_overhead if tools is None else 0
            self._measured = witness([tools, system]), own + sum(map(estimate, texts))
        return self._measured[1]


def _as_exception(error: object) -> BaseException:
    """Return what to raise for a failure that a smaller request would not cure."""
    if isinstance(error, BaseException):
        return error
    for name in ("stop_reason", "finish_reason", "reason"):
        reason = error.get(name) if isinstance(error, Mapping) else getattr(error, name, None)
        if reason in _CUT_OFF:
            return ContextError("output_limit", "The reply was cut off at its output limit.")
    return ContextError("provider_failed", f"The provider failed: {str(error)[:500]}")


def _still_too_long(tokens: int) -> ContextError:
    message = (
        f"The provider refused a prompt of about {tokens} tokens, and it cannot be made to fit."
    )
    return ContextError("context_exhausted", message)
