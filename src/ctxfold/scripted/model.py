"""The provider's side of a conversation: it checks each request, then lets the script answer."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace

from ctxfold.scripted.exchange import HttpError, Json, Reply, Request, Vendor
from ctxfold.scripted.overflow import context_overflow
from ctxfold.scripted.pairing import pairing_error
from ctxfold.scripted.prompt import Prompt, read_prompt
from ctxfold.scripted.protocol import Protocol, Rules, text_of
from ctxfold.scripted.server import Server

Script = Callable[[Request], Reply | HttpError]

OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class ScriptedModel:
    """A context manager that serves `script` at `base_url`.

    The script runs on server threads, concurrently if the client sends concurrently, and never
    sees a request that broke a rule. If it raises, the client gets HTTP 400, which is not
    retried, and the exception is raised again on exit.

    Args:
        window: The most prompt tokens. May be changed while running.
        vendor: Whose overflow error and usage fields to use. By default DeepSeek's for a model
            named `deepseek...`, else those of the protocol's owner.
        count_output: Count the requested output against the window, as DeepSeek does.
        require_reasoning: DeepSeek's rule on chat: with tools present, every assistant message
            must bring its `reasoning_content` back.
        bind_thinking: Claude's rule on Messages: a thinking block is refused once anything before
            it has changed, unless the request asks for such blocks to be dropped.
        cache: Whether the provider caches at all.
        keep_bodies: Whether answered requests keep their bodies and turns.
    """

    def __init__(
        self,
        script: Script,
        *,
        window: int | None = None,
        vendor: Vendor | None = None,
        count_output: bool = False,
        require_reasoning: bool = False,
        bind_thinking: bool = False,
        cache: bool = True,
        keep_bodies: bool = True,
    ) -> None:
        self.script = script
        self.window = window
        self.vendor = vendor
        self.count_output = count_output
        self.cache = cache
        self.keep_bodies = keep_bodies
        self.requests: list[Request] = []
        self.base_url = ""
        self._rules = Rules(require_reasoning=require_reasoning, bind_thinking=bind_thinking)
        self._cached: set[str] = set()
        self._previous: Prompt | None = None
        self._failures: list[BaseException] = []
        self._lock = threading.Lock()

    def __enter__(self) -> ScriptedModel:
        self._server = Server(self._answer, self._release)
        self.base_url = f"http://127.0.0.1:{self._server.server_port}"
        self._thread = threading.Thread(
            target=self._server.serve_forever, args=(0.02,), daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
        if self._failures:
            raise self._failures[0]

    def expire_cache(self) -> None:
        """Forget every cached prefix, as a provider does after a pause."""
        with self._lock:
            self._cached.clear()

    def _answer(self, protocol: Protocol, headers: dict[str, str], body: Json) -> Request:
        with self._lock:
            prompt = self._previous = read_prompt(protocol, body, self._previous)
            request = self._receive(protocol, headers, body, prompt)
            self.requests.append(request)
        outcome = self._refusal(protocol, request, prompt) or self._run_script(request)
        if isinstance(outcome, Reply) and self.cache:
            with self._lock:
                prompt.add_to(self._cached)
        request.outcome = outcome
        return request

    def _receive(
        self, protocol: Protocol, headers: dict[str, str], body: Json, prompt: Prompt
    ) -> Request:
        if isinstance(body[protocol.messages_key], list):
            # Sharing keeps a long run's memory near the size of one history.
            body[protocol.messages_key] = [entry.message for entry in prompt.entries]
        is_deepseek = str(body.get("model")).startswith("deepseek")
        digest, tokens = prompt.end
        return Request(
            index=len(self.requests),
            protocol=protocol.name,
            vendor=self.vendor or ("deepseek" if is_deepseek else protocol.vendor),
            headers=headers,
            body=body,
            turns=[entry.turn for entry in prompt.entries],
            instructions=text_of(body.get(protocol.system_key)),
            prompt_tokens=tokens,
            cached_tokens=prompt.cached_tokens(self._cached),
            digest=digest,
        )

    def _refusal(self, protocol: Protocol, request: Request, prompt: Prompt) -> HttpError | None:
        body = request.body
        if body.get("previous_response_id"):
            return HttpError(400, "this server stores no responses; send the whole input")
        problem = pairing_error(request.turns, splits_replies=protocol.splits_replies)
        if problem := problem or protocol.reasoning_error(body, prompt.entries, self._rules):
            return HttpError(400, problem)
        output = max(body.get(key) or 0 for key in OUTPUT_LIMITS) if self.count_output else 0
        if self.window is not None and request.prompt_tokens + output > self.window:
            return context_overflow(request.prompt_tokens, self.window, request.vendor, output)
        return None

    def _run_script(self, request: Request) -> Reply | HttpError:
        try:
            return _with_call_ids(self.script(request), request)
        except BaseException as error:  # A test's own failures, such as pytest.fail, count too.
            self._failures.append(error)
            return HttpError(400, f"script failed: {error!r}")

    def _release(self, request: Request) -> None:
        if not self.keep_bodies:
            request.body, request.turns, request.instructions = {}, [], ""


def _with_call_ids(outcome: object, request: Request) -> Reply | HttpError:
    if isinstance(outcome, HttpError):
        return outcome
    if not isinstance(outcome, Reply):
        raise TypeError(f"a script must return a Reply or an HttpError, not {outcome!r}")
    calls = [
        replace(call, id=call.id or f"call_{request.tag}_{position}")
        for position, call in enumerate(outcome.calls)
    ]
    return replace(outcome, calls=calls) if calls else outcome
