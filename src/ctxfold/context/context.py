"""The library's entry point."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from ctxfold import providers
from ctxfold.context import drivers
from ctxfold.context.bulk import in_bulk
from ctxfold.context.conversation import Conversation
from ctxfold.context.editing import Editor
from ctxfold.context.options import Options
from ctxfold.context.requesting import Requester
from ctxfold.context.requests import Request, SummaryRequest
from ctxfold.context.values import clone
from ctxfold.core.conditions import Conditions
from ctxfold.core.configuration import choice, read_settings, with_project_file
from ctxfold.core.draft import Change, Draft
from ctxfold.core.errors import invalid
from ctxfold.core.items import Call, Json
from ctxfold.core.profile import Profile
from ctxfold.core.settings import STRATEGIES, Strategy
from ctxfold.core.surface import Surface
from ctxfold.engine import placeholders, recall, restoring, search
from ctxfold.engine.commands import Commands
from ctxfold.engine.effects import Transition
from ctxfold.engine.engine import Engine
from ctxfold.engine.transitions import request_window
from ctxfold.formats import FORMATS, Format
from ctxfold.store import Database, Location, open_database, require_session_name


class Context:
    """Manages the context of one conversation. Threads may share it.

    Hand `prepare` the whole history before every model call, and send what it returns. The
    history and its messages are never changed.

    Args:
        store: A SQLite path, ":memory:" or a postgresql:// URL.
        session: The conversation's name within the store.
        model: A known model's name, or its `Profile`.
        format: "openai" (chat completions), "anthropic" or "responses".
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
        session: str = "default",
        model: str | Profile,
        format: str | Format = "openai",
        strategy: Strategy = "auto",
        summarize: Callable[[SummaryRequest], Any] | None = None,
        config: Mapping[str, Any] | None = None,
        on_event: Callable[[Change], object] | None = None,
        before_transition: Callable[[Transition], Any] | None = None,
        after_transition: Callable[[Transition], Any] | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        require_session_name(session)
        callbacks = (summarize, on_event, before_transition, after_transition, clock)
        if not all(callback is None or callable(callback) for callback in callbacks):
            raise invalid("summarize, on_event, clock and the transition hooks must be functions.")
        if not isinstance(format, Format):
            format = FORMATS[choice("format", format, tuple(FORMATS))]
        settings = with_project_file(read_settings(config), Path(os.curdir))
        self.session, self.profile, self._format = session, providers.resolve(model), format
        self._engine = Engine(choice("strategy", strategy, STRATEGIES), settings)
        self._options = Options(
            session=session,
            profile=self.profile,
            engine=self._engine,
            clock=clock or (lambda: time.time()),
            summarize=summarize,
            on_event=on_event,
            before_transition=before_transition,
            after_transition=after_transition,
        )
        self._owns_store = not isinstance(store, Database)
        self._database = store if isinstance(store, Database) else open_database(store)
        setup = {"format": format.name, "strategy": strategy, "profile": asdict(self.profile)}
        try:
            self._conversation = Conversation(
                self._database, session, format, setup, self._engine.names
            )
        except BaseException:
            self.close()
            raise
        self._requester = Requester(self._conversation, self._options)
        self._editor = Editor(self._conversation, self._options)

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
    def tools(self) -> list[Any]:
        """The schemas of the model's tools, in this context's format."""
        return [clone(self._format.tool(*tool)) for tool in self._engine.tools]

    @property
    def tool_names(self) -> frozenset[str]:
        return self._engine.tool_names

    @property
    def guidance(self) -> str:
        """Fixed text to add to the end of the system prompt."""
        return self._engine.guidance

    def prepare(
        self,
        history: Sequence[Any],
        *,
        tools: Any = None,
        system: Any = None,
        max_output: int | None = None,
    ) -> Request:
        """Store what is new in `history`, and return the request to send.

        Pass the request's `tools`, separate `system` prompt and `max_output`, so that all of it
        is counted and a summary can be asked on the cached prefix.
        """
        messages = self._requester.originals(history)
        work = self._requester.prepare(messages, tools, system, max_output)
        return drivers.run(work, self._conversation.lock)

    async def aprepare(
        self,
        history: Sequence[Any],
        *,
        tools: Any = None,
        system: Any = None,
        max_output: int | None = None,
    ) -> Request:
        """`prepare`, without blocking the event loop."""
        messages = self._requester.originals(history)
        work = self._requester.prepare(messages, tools, system, max_output)
        return await drivers.run_async(work, self._conversation.lock)

    def recover(self, error: object) -> Request:
        """Return a smaller request after the provider refused the last one as too long.

        `error` is the SDK's exception, an error body or event, or a reply that stopped at the
        window. An exception of any other cause is raised again.
        """
        return drivers.run(self._requester.recover(error), self._conversation.lock)

    async def arecover(self, error: object) -> Request:
        """`recover`, without blocking the event loop."""
        return await drivers.run_async(self._requester.recover(error), self._conversation.lock)

    def save(self, history: Sequence[Any]) -> None:
        """Store `history` without preparing a request."""
        conversation, messages = self._conversation, self._requester.originals(history)
        with conversation.lock:
            conversation.retrying(lambda: conversation.commit(conversation.follow(messages)))

    def history(self) -> list[Any]:
        """Return the history that was last stored, whole, as plain dicts."""
        with self._conversation.lock, in_bulk():
            return [clone(message) for message in self._conversation.history()]

    def run_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        history: Sequence[Any] | None = None,
    ) -> str:
        """Run one of `tool_names` for the model. Bad arguments give text that says why.

        Where several runs fork one session at the same time, `history` says which one is meant.
        """
        return self._editor.edit(
            lambda surface, conditions: self._engine.run_tool(surface, conditions, name, arguments),
            None if history is None else self._requester.originals(history),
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
        if name in self.tool_names or placeholders.PLACEHOLDER_START not in text:
            return None
        return self._editor.read(
            lambda surface: placeholders.refusal(surface, Call("", name, text)),
            None if history is None else self._requester.originals(history),
        )

    def recall(self, ref: str) -> str:
        """Return a message's text exactly, or a block or range as a quoted transcript."""
        return self._editor.read(lambda surface: recall.recall(surface, _text("ref", ref)))

    def search(self, text: str) -> list[search.Hit]:
        """Find text in the current history, hidden parts included."""
        return self._editor.read(lambda s: search.search(search.documents(s), _text("text", text)))

    def restore(self, ref: str) -> None:
        """Put the original messages back, until `recompress` or until the window needs the room."""
        self._editor.change(lambda draft: restoring.restore(draft, _text("ref", ref)))

    def recompress(self, ref: str) -> None:
        """Undo `restore`."""
        self.command(f"recompress {_text('ref', ref)}")

    def new_window(self) -> None:
        """Have the next `prepare` summarise, reset or fold, as the strategy would when full."""
        if self._engine.strategy not in ("off", "dcp"):
            self._editor.change(request_window)

    def command(self, line: str) -> str:
        """Run a `/dcp` command such as "sweep" for a person, and return its output.

        For "compress", the output is the message to append to the history as the next prompt.
        """

        def run(surface: Surface, conditions: Conditions) -> tuple[str, Draft]:
            commands = Commands(self._engine, surface, conditions, restores_exactly=True)
            output = commands.run(_text("line", line).strip().removeprefix("/dcp"))
            return commands.prompt or output, commands.draft

        return self._editor.edit(run)

    def cancel(self) -> None:
        """End the run, from any thread. No further model call is prepared; nothing is refunded."""
        self._options.cancelled.set()

    def stats(self) -> Json:
        """Return sizes, savings, usage and status as JSON values. Only `billed` is no estimate."""
        conversation = self._conversation
        return self._editor.read(lambda s: self._engine.stats(s) | conversation.session.report())


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise invalid(f"{name} must be text, not {type(value).__name__}.")
    return value
