"""The provider's side of a conversation: it checks each request, then lets the script answer."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from ctxfold.scripted.caches import Cache, Lookup, cache_for
from ctxfold.scripted.exchange import HttpError, Json, Reply, Request, Vendor
from ctxfold.scripted.overflow import context_overflow, too_many_bytes, too_many_images
from ctxfold.scripted.pairing import alternation_error, pairing_error
from ctxfold.scripted.prompt import Prompt, read_prompt
from ctxfold.scripted.protocol import Rules
from ctxfold.scripted.server import PROTOCOLS, Posted, Server

Script = Callable[[Request], Reply | HttpError]

OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxTokens")


class ScriptedModel:
    """A context manager that serves `script` at `base_url`.

    The script runs on server threads, concurrently if the client sends concurrently, and never
    sees a request that broke a rule. If it raises, the client gets HTTP 400, which is not
    retried, and the exception is raised again on exit.

    Args:
        window: The most prompt tokens. May be changed while running.
        max_bytes: The largest body. By default Anthropic's or Bedrock's limit on their APIs.
        max_images: The most images in a request.
        vendor: Whose errors and usage fields to use. By default DeepSeek's for a model named
            `deepseek...`, else those of the protocol's owner. "ollama" refuses no long prompt:
            it reports half the window as the prompt's size, as if it had cut the rest.
        count_output: Count the requested output against the window, as DeepSeek does.
        require_reasoning: DeepSeek's rule on chat: with tools present, every assistant message
            must bring its `reasoning_content` back.
        bind_thinking: Claude's rule, on every API that serves it: a thinking block is refused once
            anything before it has changed, unless the request asks for such blocks to be dropped.
            On Gemini, a call's signature must be the one that it came with.
        alternate_roles: The rule of Mistral's chat templates.
        cache: True for the cache that the requested model really has, "ideal" for one that serves
            any prefix for ever, False for none.
        clock: Returns seconds, for the cache's lifetimes.
        before_event: Is called with the request and a count from 0 before each event of a stream
            is sent. It may wait, or raise `ConnectionError` to cut the stream.
        keep_bodies: Whether answered requests keep their bodies and turns.
    """

    def __init__(
        self,
        script: Script,
        *,
        window: int | None = None,
        max_bytes: int | None = None,
        max_images: int | None = None,
        vendor: Vendor | None = None,
        count_output: bool = False,
        require_reasoning: bool = False,
        bind_thinking: bool = False,
        alternate_roles: bool = False,
        cache: bool | Literal["ideal"] = True,
        clock: Callable[[], float] = time.monotonic,
        before_event: Callable[[Request, int], None] = lambda request, number: None,
        keep_bodies: bool = True,
    ) -> None:
        self.script = script
        self.window = window
        self.max_bytes = max_bytes
        self.max_images = max_images
        self.vendor = vendor
        self.count_output = count_output
        self.require_reasoning = require_reasoning
        self.bind_thinking = bind_thinking
        self.alternate_roles = alternate_roles
        self.cache = cache
        self.clock = clock
        self._before_event = before_event
        self.keep_bodies = keep_bodies
        self.requests: list[Request] = []
        self.base_url = ""
        self._caches: dict[tuple[str, str], Cache] = {}
        self._previous: Prompt | None = None
        self._failures: list[BaseException] = []
        self._lock = threading.Lock()

    def __enter__(self) -> ScriptedModel:
        self._server = Server(self._answer, self._before_event, self._release)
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
            self._caches.clear()

    def send(self, protocol: str, body: Json) -> Request:
        """Answer `body` without HTTP, and so without entering the context.

        For Gemini and Bedrock, whose URL names the model, put that in `body["model"]`.
        """
        raw, wanted = json.dumps(body), next(p for p in PROTOCOLS if p.name == protocol)
        posted = Posted(wanted, str(body.get("model")), False, {}, json.loads(raw), len(raw))
        return self._answer(posted)

    def _answer(self, posted: Posted) -> Request:
        protocol, body, now = posted.protocol, posted.body, self.clock()
        with self._lock:
            prompt = self._previous = read_prompt(protocol, posted.model, body, self._previous)
            request = self._receive(posted, prompt)
            self.requests.append(request)
            new = Cache() if self.cache == "ideal" else cache_for(protocol.name, posted.model)
            cache = self._caches.setdefault((protocol.name, posted.model), new)
        problem = self._broken_rule(posted, request, prompt, cache)
        refusal = HttpError(400, problem) if problem else self._too_large(posted, request, prompt)
        if refusal:
            request.outcome = refusal
            return request
        found = Lookup()
        if self.window is not None and request.prompt_tokens > self.window:
            request.prompt_tokens = self.window // 2  # only "ollama" comes this far
        elif self.cache:
            with self._lock:
                found = cache.look_up(prompt.prefixes, body, now)
        request.cached_tokens, request.written_tokens, request.written_long_tokens = found[:3]
        outcome = self._run_script(request)
        if isinstance(outcome, Reply):
            with self._lock:
                cache.store(found, now)
        request.outcome = outcome
        return request

    def _receive(self, posted: Posted, prompt: Prompt) -> Request:
        protocol, body = posted.protocol, posted.body
        if isinstance(body[protocol.messages_key], list):
            # Sharing keeps a long run's memory near the size of one history.
            body[protocol.messages_key] = [entry.message for entry in prompt.entries]
        is_deepseek = posted.model.startswith("deepseek")
        return Request(
            index=len(self.requests),
            protocol=protocol.name,
            vendor=self.vendor or ("deepseek" if is_deepseek else protocol.vendor),
            model=posted.model,
            streamed=posted.streamed,
            headers=posted.headers,
            body=body,
            turns=[entry.turn for entry in prompt.entries],
            instructions=protocol.instructions(body),
            tool_names=protocol.tool_names(body),
            prompt_tokens=prompt.end.tokens,
            digest=prompt.end.digest,
        )

    def _broken_rule(
        self, posted: Posted, request: Request, prompt: Prompt, cache: Cache
    ) -> str | None:
        protocol, body = posted.protocol, posted.body
        rules = Rules(
            model=posted.model,
            require_reasoning=self.require_reasoning,
            bind_thinking=self.bind_thinking,
        )
        return (
            pairing_error(request.turns, splits_replies=protocol.splits_replies)
            or protocol.order_error(body, prompt.entries)
            or (alternation_error(request.turns) if self.alternate_roles else None)
            or protocol.reasoning_error(body, prompt.entries, rules)
            or cache.mark_error(prompt.prefixes, body)
        )

    def _too_large(self, posted: Posted, request: Request, prompt: Prompt) -> HttpError | None:
        vendor, tokens = request.vendor, request.prompt_tokens
        if (most := self.max_bytes or posted.protocol.max_bytes) and posted.size > most:
            return too_many_bytes(most, vendor)
        if self.max_images is not None and prompt.end.images > self.max_images:
            return too_many_images(prompt.end.images, self.max_images, vendor)
        settings = posted.body.get("inferenceConfig", posted.body)
        output = max(settings.get(key) or 0 for key in OUTPUT_LIMITS) if self.count_output else 0
        if self.window is not None and tokens + output > self.window and vendor != "ollama":
            return context_overflow(tokens, self.window, vendor, output)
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
