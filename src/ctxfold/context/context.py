"""The library's entry point."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack

from ctxfold import providers, telemetry
from ctxfold.context import drivers
from ctxfold.context.conversation import Conversation
from ctxfold.context.preparation import Preparation
from ctxfold.context.request import Request, Submission, SummaryRequest
from ctxfold.core.conditions import Conditions
from ctxfold.core.configuration import choice, read_settings, with_mode, with_project_file
from ctxfold.core.draft import Change, Draft
from ctxfold.core.errors import invalid
from ctxfold.core.items import Call, Json
from ctxfold.core.profile import CacheRules, Profile
from ctxfold.core.settings import STRATEGIES, Config, Strategy
from ctxfold.core.surface import Surface
from ctxfold.core.tokens import estimate
from ctxfold.engine import placeholders, recall, restoring, search
from ctxfold.engine.commands import Commands
from ctxfold.engine.effects import Transition
from ctxfold.engine.engine import Engine
from ctxfold.engine.transitions import request_window
from ctxfold.formats import FORMATS, Format
from ctxfold.formats.base import Malformed, json_text
from ctxfold.sessions.session import Session
from ctxfold.sessions.values import clone, comparable, plain
from ctxfold.store import Database, Location, open_database, require_session_name

T = TypeVar("T")
FormatName = Literal["openai", "anthropic", "responses", "gemini", "bedrock"]
Model = str | Profile | None
Summarize = Callable[[SummaryRequest], Any]
_SECRET_FIELDS = ("authorization", "authorization_token", "headers", "auth_config", "api_auth")
"""A hosted tool's definition may hold credentials under these names. They are never stored."""


class RequestOptions(TypedDict, total=False):
    """What `prepare` should know of the rest of the request."""

    tools: Any
    system: Any
    """A system prompt that is sent apart from the messages."""
    max_output: int | None
    model: Model
    summarize: Summarize | None
    other_marks: Sequence[float] | None
    """The lifetimes of all cache marks that are added later, ahead of the messages. Without this,
    room is left for marks that we cannot see."""


class Context:
    """Manages the context of one conversation. Threads may share it.

    Hand `prepare` the whole history before every model call, and send what it returns. The
    history and its messages are never changed.

    Args:
        store: A SQLite path, ":memory:" or a postgresql:// URL.
        session: The conversation's name within the store. Only ":memory:" needs none.
        model: A known model's name, or its `Profile`. By default, that of each request.
        format: "openai" (chat completions), "anthropic", "responses", "gemini" or "bedrock".
        strategy: "auto", "dcp", "summary", "reset" or "off".
        summarize: Takes a `SummaryRequest` and returns text or a `Summary`. It may be async.
        config: Settings, as listed in docs/settings.md.
        on_event: Is told each `Change` once it is stored.
        before_transition: Runs before a summary or reset, and cancels it by returning False.
        after_transition: Runs after one. If it fails, the transition stands.
        clock: Gives the time in seconds, by which the provider's cache is taken to expire.
    """

    def __init__(
        self,
        store: Location | Database,
        *,
        session: str | None = None,
        model: Model = None,
        format: FormatName | Format = "openai",
        strategy: Strategy = "auto",
        summarize: Summarize | None = None,
        config: Config | None = None,
        on_event: Callable[[Change], object] | None = None,
        before_transition: Callable[[Transition], Any] | None = None,
        after_transition: Callable[[Transition], Any] | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        if session is None and store != ":memory:":
            raise invalid(
                "Pass session=, the conversation's name in the store. A store that version 0.1.0 "
                'wrote without one has its conversation under session="default".'
            )
        require_session_name(session := "default" if session is None else session)
        callbacks = (summarize, on_event, before_transition, after_transition, clock)
        if not all(callback is None or callable(callback) for callback in callbacks):
            raise invalid("summarize, on_event, clock and the transition hooks must be functions.")
        if not isinstance(format, Format):
            format = FORMATS[choice("format", format, tuple(FORMATS))]
        self.settings = with_mode(with_project_file(read_settings(config), Path(os.curdir)))
        self._engine = Engine(choice("strategy", strategy, STRATEGIES), self.settings)
        self.session, self.strategy, self._format = session, self._engine.strategy, format
        self._summarize, self._is_profile_given = summarize, isinstance(model, Profile)
        self._latest: Request | None = None
        self._measured: tuple[Any, int, Json] = (None, 0, {})
        profile = None if model is None else providers.resolve(model)
        self._owns_store = not isinstance(store, Database)
        self._database = store if isinstance(store, Database) else open_database(store)
        self._conversation = Conversation(
            session=Session(self._database, session),
            format=format,
            engine=self._engine,
            given_profile=profile,
            clock=clock or (lambda: time.time()),
            on_event=on_event,
            before_transition=before_transition,
            after_transition=after_transition,
        )
        try:
            self._conversation.catch_up()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._owns_store:
            self._database.close()

    @property
    def profile(self) -> Profile:
        """The model that was given, or else that of the session's last request."""
        return self._conversation.profile

    @property
    def tools(self) -> list[Any]:
        """The schemas of the model's tools, in this context's format."""
        tools = self._engine.tools if self._engine.changes_requests else ()
        return [clone(self._format.tool(*tool)) for tool in tools]

    @property
    def tool_names(self) -> frozenset[str]:
        return self._engine.tool_names if self._engine.changes_requests else frozenset()

    @property
    def guidance(self) -> str:
        """Fixed text to add to the end of the system prompt."""
        return self._engine.guidance if self._engine.changes_requests else ""

    def prepare_body(self, body: Mapping[str, Any], *, model: Model = None) -> Request:
        """Store what is new in the provider's whole request, and return the one to send."""
        return drivers.run(self._preparing(self._from_body(body, model)))

    async def aprepare_body(self, body: Mapping[str, Any], *, model: Model = None) -> Request:
        """`prepare_body`, without blocking the event loop."""
        work = self._preparing(self._from_body(body, model))
        return await drivers.run_async(work, Request.discard)

    def preview_body(self, body: Mapping[str, Any], *, model: Model = None) -> Json:
        """Return a side request with the edits made so far. Nothing is stored or decided."""
        return Preparation(self._conversation, self._from_body(body, model)).preview()

    def prepare(self, history: Sequence[Any], **options: Unpack[RequestOptions]) -> Request:
        """Store what is new in `history`, and return the messages to send."""
        return drivers.run(self._preparing(self._submission(history, **options)))

    async def aprepare(self, history: Sequence[Any], **options: Unpack[RequestOptions]) -> Request:
        """`prepare`, without blocking the event loop."""
        work = self._preparing(self._submission(history, **options))
        return await drivers.run_async(work, Request.discard)

    def recover(self, error: object) -> Request:
        """`Request.recover`, for the latest request."""
        return self._latest_request().recover(error)

    async def arecover(self, error: object) -> Request:
        return await self._latest_request().arecover(error)

    def save(self, history: Sequence[Any]) -> None:
        """Store `history` without preparing a request."""
        self._conversation.save(_messages(history), None, replaces=False)

    def continue_with(self, history: Sequence[Any], *, after: Sequence[Any] | None = None) -> None:
        """Store a history that another manager has made of `after`, by default the current one.

        The messages that it lacks keep their refs and can be recalled, but are not sent.
        """
        earlier = None if after is None else _messages(after)
        self._conversation.save(_messages(history), earlier, replaces=True)

    def history(self) -> list[Any]:
        """Return the history that was last stored, whole, as plain dicts."""
        with self._conversation.lock:
            self._conversation.catch_up()
            return [clone(message) for message in self._conversation.session.history()]

    def run_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        history: Sequence[Any] | None = None,
        model: Model = None,
    ) -> str:
        """Run one of `tool_names` for the model. Bad arguments give text that says why.

        Where several runs fork one session at the same time, `history` says which one is meant.
        """
        telemetry.count_tool_call(self.profile.name, self._engine.names.default(name) or "")
        return self._conversation.edit(
            lambda surface, conditions: self._engine.run_tool(surface, conditions, name, arguments),
            None if history is None else _messages(history),
            None if model is None else providers.resolve(model),
        )

    def check_call(
        self,
        name: str,
        arguments: Mapping[str, Any] | str,
        *,
        history: Sequence[Any] | None = None,
    ) -> str | None:
        """Return the result to give in place of a call that copies one of our placeholders."""
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=repr)
        if name in self.tool_names or not placeholders.may_hold_placeholder(text):
            return None
        return self._read(lambda s: placeholders.refusal(s, Call("", name, text)), history)

    def dispatch(self, name: str, arguments: Any, run: Callable[[str, Any], T]) -> T | str:
        """Return the result of any call. `run` gets those that are yours and safe to run."""
        if name in self.tool_names:
            return self.run_tool(name, arguments)
        return self.check_call(name, arguments) or run(name, arguments)

    def recall(self, ref: str) -> str:
        """Return a message's text exactly, or a block or range as a quoted transcript."""
        return self._read(lambda surface: recall.recall(surface, _text("ref", ref)))

    def search(self, text: str) -> list[search.Hit]:
        """Find text in the current history, hidden parts included."""
        return self._read(lambda s: search.search(search.documents(s), _text("text", text)))

    def restore(self, ref: str) -> None:
        """Put the original messages back, until `recompress` or until the window needs the room."""
        self._change(lambda draft: restoring.restore(draft, _text("ref", ref)))

    def recompress(self, ref: str) -> None:
        """Undo `restore`."""
        self.command(f"recompress {_text('ref', ref)}")

    def new_window(self) -> None:
        """Have the next `prepare` summarise, reset or fold, as the strategy would when full."""
        if self._engine.strategy not in ("off", "dcp"):
            self._change(request_window)

    def command(self, line: str) -> str:
        """Run a `/dcp` command such as "sweep" for a person, and return its output.

        For "compress", the output is the message to append to the history as the next prompt.
        """

        def run(surface: Surface, conditions: Conditions) -> tuple[str, Draft]:
            commands = Commands(self._engine, surface, conditions, restores_exactly=True)
            output = commands.run(_text("line", line).strip().removeprefix("/dcp"))
            return commands.prompt or output, commands.draft

        return self._conversation.edit(run)

    def cancel(self) -> None:
        """End the run, from any thread. No further model call is prepared; nothing is refunded."""
        self._conversation.cancelled = True

    def stats(self) -> Json:
        """Return sizes, savings, usage and status as JSON values. Only `billed` is no estimate."""
        conversation = self._conversation
        return self._read(lambda s: self._engine.stats(s) | conversation.session.report())

    def _preparing(self, given: Submission) -> drivers.Work[Request]:
        self._latest = request = yield from Preparation(self._conversation, given).run()
        return request

    def _latest_request(self) -> Request:
        if not self._latest:
            raise invalid("There is no request to recover; call prepare first.")
        return self._latest.latest()

    def _from_body(self, body: Mapping[str, Any], model: Model) -> Submission:
        try:
            if not isinstance(body, Mapping):
                raise Malformed(f"it must be a mapping, not {type(body).__name__}")
            named, history, tools, system, max_output, is_whole = self._format.read_body(body)
        except Malformed as error:
            raise invalid(
                f"The body is not a valid {self._format.name} request: {error}."
            ) from None
        if not is_whole:
            raise invalid("The provider holds the start of this conversation. Send all of it.")
        if model is None and named:
            model = self._profile_for(_text("model", named))
        return self._submission(history, tools or (), system, max_output, model, body=body)

    def _profile_for(self, name: str) -> Profile:
        """Return the profile for a body that names this model."""
        given, known = self._conversation.given_profile, providers.look_up(name)
        if not (given and self._is_profile_given):
            return known or given or providers.cautious(name)
        # A hand-made profile says nothing of cache marks, and Claude needs them.
        is_hand_made = not given.provider and given.cache == CacheRules()
        if is_hand_made and known and known.cache.marks == "needed":
            return replace(given, cache=known.cache, cache_seconds=known.cache_seconds)
        return given

    def _submission(
        self,
        history: Sequence[Any],
        tools: Any = None,
        system: Any = None,
        max_output: int | None = None,
        model: Model = None,
        summarize: Summarize | None = None,
        other_marks: Sequence[float] | None = None,
        *,
        body: Mapping[str, Any] | None = None,
    ) -> Submission:
        if max_output is not None and (type(max_output) is not int or max_output <= 0):
            raise invalid(f"max_output must be a positive whole number, not {max_output!r}.")
        profile = self._conversation.given_profile if model is None else providers.resolve(model)
        if not profile:
            raise invalid("No model is named. Pass model= to Context, or name one in the request.")
        overhead, preamble = self._measure(tools, system)
        return Submission(
            history=_messages(history),
            tools=tools,
            system=system,
            max_output=max_output,
            body=body,
            profile=profile,
            summarize=summarize or self._summarize,
            other_marks=None if other_marks is None else tuple(other_marks),
            overhead=overhead,
            preamble=preamble,
        )

    def _measure(self, tools: Any, system: Any) -> tuple[int, Json]:
        """Return the tokens of what is sent besides the messages, and its form in the store."""
        measured = self._measured
        if measured[0] != [tools, system]:
            try:
                parts = {"tools": plain(self._format.loaded_tools(tools)), "system": plain(system)}
            except Malformed as error:
                raise invalid(f"tools or system cannot be sent: {error}.") from None
            texts = [
                part if type(part) is str else json_text(part) for part in parts.values() if part
            ]
            has_ours = tools is not None and self._engine.changes_requests
            tokens = sum(map(estimate, texts)) + (0 if has_ours else self._engine.own_overhead)
            measured = self._measured = comparable([tools, system]), tokens, _without_secrets(parts)
        return measured[1:]

    def _read(self, look: Callable[[Surface], T], history: Sequence[Any] | None = None) -> T:
        messages = None if history is None else _messages(history)
        return self._conversation.edit(lambda surface, _: (look(surface), None), messages)

    def _change(self, act: Callable[[Draft], None]) -> None:
        def drafted(surface: Surface, conditions: Conditions) -> tuple[None, Draft]:
            act(draft := Draft(surface))
            return None, draft

        self._conversation.edit(drafted)


def _messages(history: object) -> list[Any]:
    if not isinstance(history, list | tuple):
        raise invalid(f"history must be a list of messages, not {type(history).__name__}.")
    return list(history)


def _without_secrets(value: Any) -> Any:
    if type(value) is list:
        return [_without_secrets(child) for child in value]
    if type(value) is not dict or value.get("type") == "object":  # a schema only names fields
        return value
    return {key: _without_secrets(value[key]) for key in value if key not in _SECRET_FIELDS}


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise invalid(f"{name} must be text, not {type(value).__name__}.")
    return value
