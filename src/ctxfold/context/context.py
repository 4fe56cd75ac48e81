"""The library's entry point."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self, TypeVar, get_args

from ctxfold.context import drivers
from ctxfold.context.conversation import Conversation
from ctxfold.context.drivers import Work
from ctxfold.context.preparing import Options, Preparation, Prompt, logger
from ctxfold.context.requests import Request, SummaryRequest
from ctxfold.context.values import clone, plain, witness
from ctxfold.core import catalog, limits
from ctxfold.core.configuration import choice, read_settings, with_project_file
from ctxfold.core.draft import Change, Draft
from ctxfold.core.edits import Remember
from ctxfold.core.errors import ContextError, invalid
from ctxfold.core.items import Call, Json
from ctxfold.core.overflow import read_overflow
from ctxfold.core.profile import Profile
from ctxfold.core.settings import Strategy
from ctxfold.core.surface import Surface
from ctxfold.core.terms import Terms
from ctxfold.core.tokens import estimate
from ctxfold.core.usage import read_usage
from ctxfold.engine import guard, recall, restoring, search
from ctxfold.engine.commands import Commands
from ctxfold.engine.effects import Transition
from ctxfold.engine.engine import Engine
from ctxfold.engine.gauge import MOST_REFUSALS
from ctxfold.engine.transitions import NEW_WINDOW
from ctxfold.formats import FORMATS, Format
from ctxfold.formats.base import Malformed
from ctxfold.policies.ranges import Refused
from ctxfold.store import Database, Location, open_database

T = TypeVar("T")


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
        if not (isinstance(session, str) and 0 < len(session) <= limits.NAME_CHARS):
            raise invalid(f"session must be text of 1 to {limits.NAME_CHARS} characters.")
        if not session.isprintable():
            raise invalid(f"session must be printable text, not {session!r}.")
        if summarize is not None and not callable(summarize):
            raise invalid("summarize must be a function that takes a request and returns text.")
        if not isinstance(format, Format):
            format = FORMATS[choice("format", format, tuple(FORMATS))]
        settings = with_project_file(read_settings(config), Path(os.curdir))
        self.session, self.profile = session, catalog.resolve(model)
        self._format, self._on_event = format, on_event
        self._engine = Engine(choice("strategy", strategy, get_args(Strategy)), settings)
        self._lock, self._cancelled = threading.RLock(), threading.Event()
        self._options = Options(
            self.profile,
            self._engine,
            clock or (lambda: time.time()),
            summarize,
            before_transition,
            after_transition,
            self._cancelled.is_set,
            self._settle,
        )
        self._prompt: Prompt | None = None
        self._measured: tuple[Any, int] = ([None, None], self._engine.own_overhead)
        self._owns_store = not isinstance(store, Database)
        self._database = store if isinstance(store, Database) else open_database(store)
        setup = {"format": format.name, "strategy": strategy, "profile": asdict(self.profile)}
        try:
            self._conversation = Conversation(self._database, session, format, setup)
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
        return drivers.run(self._prepare(history, tools, system, max_output), self._lock)

    async def aprepare(
        self,
        history: Sequence[Any],
        *,
        tools: Any = None,
        system: Any = None,
        max_output: int | None = None,
    ) -> Request:
        """`prepare`, without blocking the event loop."""
        work = self._prepare(list(_listed(history)), tools, system, max_output)
        return await drivers.run_async(work, self._lock)

    def recover(self, error: object) -> Request:
        """Return a smaller request after the provider refused the last one as too long.

        `error` is the SDK's exception, an error body or event, or a reply that stopped at the
        window. An exception of any other cause is raised again.
        """
        return drivers.run(self._recover(error), self._lock)

    async def arecover(self, error: object) -> Request:
        """`recover`, without blocking the event loop."""
        return await drivers.run_async(self._recover(error), self._lock)

    def save(self, history: Sequence[Any]) -> None:
        """Store `history` without preparing a request."""
        conversation, messages = self._conversation, _listed(history)
        with self._lock:
            conversation.retrying(lambda: conversation.commit(conversation.follow(messages)))

    def history(self) -> list[Any]:
        """Return the history that was last stored, whole, as plain dicts."""
        with self._lock:
            self._conversation.catch_up()
            session = self._conversation.session
            self._conversation.path.lend()
            stored = (session.messages[node] for node in session.lineage(session.tip))
            return [clone(message) for message in (*session.system, *stored)]

    def run_tool(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> str:
        """Run one of `tool_names` for the model. Bad arguments give text that says why."""
        return self._edit(lambda s, terms: self._engine.run_tool(s, terms, name, arguments))

    def check_call(self, name: str, arguments: Mapping[str, Any] | str) -> str | None:
        """Return the result to give in place of a call that copies one of our placeholders."""
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=repr)
        if name in self.tool_names or "[ctxfold" not in text:
            return None
        return self._read(lambda surface: guard.refusal(surface, Call("", name, text)))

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
            self._change(lambda draft: draft.apply(Remember(NEW_WINDOW, "asked by the caller")))

    def command(self, line: str) -> str:
        """Run a `/dcp` command such as "sweep" for a person, and return its output.

        For "compress", the output is the message to append to the history as the next prompt.
        """

        def run(surface: Surface, terms: Terms) -> tuple[str, Draft]:
            commands = Commands(self._engine, surface, terms, restores_exactly=True)
            output = commands.run(_text("line", line).strip().removeprefix("/dcp"))
            return commands.prompt or output, commands.draft

        return self._edit(run)

    def cancel(self) -> None:
        """End the run, from any thread. No further model call is prepared; nothing is refunded."""
        self._cancelled.set()

    def stats(self) -> Json:
        """Return sizes, savings, usage and status as JSON values. Only `billed` is no estimate."""

        def collect(surface: Surface) -> Json:
            session = self._conversation.session
            return self._engine.stats(surface) | {
                "usage": session.meter.report(),
                "transitions": clone(session.transitions),
                "status": session.status(),
            }

        return self._read(collect)

    def _prepare(
        self, history: Sequence[Any], tools: Any, system: Any, max_output: int | None
    ) -> Work[Request]:
        if max_output is not None and (type(max_output) is not int or max_output <= 0):
            raise invalid(f"max_output must be a positive whole number, not {max_output!r}.")
        overhead = self._overhead(tools, system)
        self._prompt = Prompt(list(_listed(history)), tools, system, max_output, overhead)
        request = yield from Preparation(self._conversation, self._options, self._prompt).run()
        self._report(request.changes)
        return request

    def _recover(self, error: object) -> Work[Request]:
        overflow, conversation = read_overflow(error), self._conversation
        if overflow is None or self._engine.strategy == "off":
            if isinstance(error, BaseException):
                raise error
            raise ContextError("provider_failed", f"The provider failed: {str(error)[:500]}")
        gauge, last = conversation.session.gauge, conversation.session.last_request
        if not (self._prompt and gauge.last and last):
            raise invalid("There is no request to recover; call prepare first.")
        refused, key = gauge.last.tokens, gauge.key(self.profile, self._prompt.max_output)
        if gauge.refusals >= MOST_REFUSALS:
            raise _still_too_long(refused)
        ceiling = gauge.ceiling_after_refusal(key, refused, overflow.window or self.profile.window)
        conversation.append(lambda: [["settle", last.ticket, None, 0.0], ["refused", key, ceiling]])
        request = yield from Preparation(conversation, self._options, self._prompt, True).run()
        self._report(request.changes)
        if (sent := conversation.session.gauge.last) and sent.tokens >= refused:
            raise _still_too_long(refused)
        return request

    def _overhead(self, tools: Any, system: Any) -> int:
        if self._measured[0] != [tools, system]:
            try:
                texts = [v if isinstance(v, str) else _json(v) for v in (tools, system) if v]
            except Malformed as error:
                raise invalid(f"tools or system cannot be sent: {error}.") from None
            own = self._engine.own_overhead if tools is None else 0
            self._measured = witness([tools, system]), own + sum(map(estimate, texts))
        return self._measured[1]

    def _settle(self, ticket: int, reported: object) -> None:
        usage, conversation = read_usage(reported), self._conversation
        event = ["settle", ticket, usage, self.profile.dollars(usage) if usage else 0.0]
        with self._lock:
            conversation.append(
                lambda: [event] if ticket in conversation.session.meter.open else []
            )

    def _read(self, look: Callable[[Surface], T]) -> T:
        with self._lock:
            try:
                return look(self._conversation.current().surface)
            except Refused as refusal:
                raise invalid(str(refusal).removesuffix(".") + ".") from None

    def _edit(self, act: Callable[[Surface, Terms], tuple[T, Draft]]) -> T:
        conversation = self._conversation

        def write(surface: Surface) -> T:
            last = conversation.session.last_request
            sizes = (last.overhead, last.max_output) if last else (self._engine.own_overhead, None)
            terms = conversation.session.gauge.terms(self.profile, *sizes, self._options.clock())
            result, draft = act(surface, terms)
            conversation.commit(conversation.path.plan_events(draft, at_tip=True))
            self._report(draft.changes)
            return result

        with self._lock:
            return conversation.retrying(lambda: self._read(write))

    def _change(self, act: Callable[[Draft], None]) -> None:
        def drafted(surface: Surface, terms: Terms) -> tuple[None, Draft]:
            act(draft := Draft(surface))
            return None, draft

        self._edit(drafted)

    def _report(self, changes: Sequence[Change]) -> None:
        for change in changes:
            logger.info(
                "%s: %s went from %d to %d tokens (%s)",
                *(self.session, change.ref or "a new note"),
                *(change.tokens_before, change.tokens_after, change.cause),
            )
            try:
                if self._on_event:
                    self._on_event(change)
            except Exception:
                logger.exception("on_event failed; the change stands.")


def _listed(history: Sequence[Any]) -> Sequence[Any]:
    if not isinstance(history, list | tuple):
        raise invalid(f"history must be a list of messages, not {type(history).__name__}.")
    return history


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise invalid(f"{name} must be text, not {type(value).__name__}.")
    return value


def _json(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False, default=repr)


def _still_too_long(tokens: int) -> ContextError:
    message = (
        f"The provider refused a prompt of about {tokens} tokens, and it cannot be made to fit."
    )
    return ContextError("context_exhausted", message)
