"""What happens at each of the host's hooks. Each method is one that the shim calls."""

from __future__ import annotations

from collections.abc import Sequence

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Change, Draft
from ctxfold.core.edits import Append
from ctxfold.core.errors import ContextError
from ctxfold.core.items import Call, Item, Json
from ctxfold.engine import placeholders
from ctxfold.engine.backoff import Backoff
from ctxfold.engine.transitions import request_window
from ctxfold.hosts.dsh import messages
from ctxfold.hosts.dsh.children import with_child_report
from ctxfold.hosts.dsh.commands import CommandRunner
from ctxfold.hosts.dsh.driver import Driver, NotWritten
from ctxfold.hosts.dsh.setup import PluginSetup
from ctxfold.hosts.dsh.tasks import Job
from ctxfold.hosts.dsh.writes import record
from ctxfold.providers import read_refusal

_MAKE_REQUESTS_FIT = ("auto", "summary", "reset")
_FOLD_CAUSES = ("cost", "expired", "window", "duplicate", "error")
"""The page shows nothing for these edits by itself, unlike a compress call or a checkpoint."""


class Hooks:
    def __init__(self, setup: PluginSetup, header: Json) -> None:
        self.driver = Driver(setup, header)
        self._mirror, self._engine = self.driver.mirror, self.driver.engine
        self._commands = CommandRunner(self.driver)
        self._write_backoff = Backoff()
        self._holds_native = self._engine.strategy in _MAKE_REQUESTS_FIT

    def step(self, params: Json) -> Job[Json]:
        """Before each request. `messages` are about to be logged, after whatever we write."""
        lines = {m["id"]: messages.command_in(m) for m in params["messages"]}
        consumed = {key: line for key, line in lines.items() if line is not None}
        notes: list[Json] = []
        for line in () if params.get("again") else consumed.values():
            notes += yield from self._commands.in_turn(line)
        incoming = [messages.read_item(m) for m in params["messages"] if m["id"] not in consumed]
        surface = self._mirror.surface
        continues = bool(surface.units and surface.units[-1].results) and params["step"] > 1
        if not (incoming or notes or continues):
            ending = {"endsTurn": bool(consumed), "holdsNative": self._holds_native}
            return {"consumed": list(consumed), **ending}
        calls_model = continues or bool(notes)
        conditions = self.driver.conditions(sum(item.tokens for item in incoming))
        added = yield from self._edit(conditions, at_end=True)
        return {
            "consumed": list(consumed),
            "notes": notes + (added or []),
            "callsModel": calls_model,
            "holdsNative": added is not None and self._holds_native,
        }

    def sending(self, params: Json) -> Job[str | None]:
        """Just before a request goes out. Returns the reason if the budget does not allow it."""
        yield from ()  # every hook is a job, though this one has no task
        traffic = self._mirror.traffic
        charge = traffic.request_charge(self._mirror.surface)
        try:
            traffic.accounts.require(self._engine.settings.budget, charge)
        except ContextError as error:
            return (
                f"ctxfold's budget is spent. {error} That counts the longest reply allowed, "
                f"{charge.usage.output:,} tokens. Nothing is lost: raise the budget, and go on."
            )
        return None

    def failed(self, params: Json) -> Job[bool]:
        """After a failed request. True asks the host to send it again."""
        before, refusal = self._mirror.surface.tokens, read_refusal(params["failure"])
        if not (refusal and refusal.is_about_size and self._mirror.traffic.may_recover):
            return False
        yield from self._edit(self.driver.conditions()._replace(refused=True), at_end=False)
        return self._mirror.surface.tokens < before

    def rewritten(self, params: Json) -> Job[None]:
        """After the host's own compaction has answered an overflow."""
        yield from self._edit(self.driver.conditions(), at_end=False)

    def guard(self, params: Json) -> Job[str | None]:
        """Before a tool runs. Returns the reason to refuse a call that copies a placeholder."""
        yield from ()
        if params["name"] in self._engine.tool_names:
            return None
        return placeholders.refusal(
            self._mirror.surface, Call("", params["name"], params["arguments"])
        )

    def arrived(self, params: Json) -> Job[str | None]:
        """Shorten a result before it is logged, once its original is safe in the log."""
        surface, content = self._mirror.surface, params["content"]
        step = surface.units[-1] if surface.units else None
        calls = step.items[0].calls if step else ()
        index = next((i for i, call in enumerate(calls) if call.id == params["callId"]), None)
        if not step or index is None or len(content) != 1 or self._write_backoff.failures:
            return None
        text, opaque = messages.read_content(content)
        result = Item("result", text, failed=bool(params.get("failed")), opaque_tokens=opaque)
        # The host logs results in the order of the calls, whichever finishes first.
        result.number, result.answers = step.number + 1 + index, calls[index]
        if (shorter := self._engine.shorten(surface, result)) is not None:
            try:
                original = record("original", callId=params["callId"], text=text)
                yield from self.driver.write(lambda: [original])
            except (NotWritten, ContextError):
                return None
        return shorter

    def tool(self, params: Json) -> Job[str]:
        driver, surface, name = self.driver, self._mirror.surface, params["name"]
        if name not in self._engine.tool_names:
            return f"Refused: {name} is off in a subagent. Your context is managed for you."
        alone = not params["nested"] and len(surface.units[-1].items[0].calls) == 1
        conditions, arguments = driver.conditions(), params["arguments"]
        text, draft = self._engine.run_tool(surface, conditions, name, arguments, alone)
        try:
            yield from driver.commit([planned.edit for planned in draft.plan])
        except NotWritten as reason:
            driver.warn(f"nothing was written: {reason}")
            return f"Refused, and nothing was changed: {reason}."
        if name == surface.names.recall and self._engine.settings.subagents.read_child_session:
            return with_child_report(driver, text, conditions)
        return text

    def command(self, params: Json) -> Job[Json]:
        return (yield from self._commands.from_user(params))

    def compact(self, params: Json) -> Job[Json | None]:
        """`/compact` under `summary` and `reset`. If this raises, the host's own runs."""
        driver, before = self.driver, self._mirror.last_summary
        request_window(request := Draft(self._mirror.surface))
        draft = yield from driver.plan(driver.conditions(), request)
        edits = [p.edit for p in draft.plan if not isinstance(p.edit, Append)]
        yield from driver.commit(edits, command_id=params["commandId"])
        if (summary := self._mirror.last_summary) is before:
            return None
        shadowed = {key: summary["data"][key] for key in ("shadowedSeqs", "shadowedTokenCount")}
        return {**shadowed, "summarySeq": summary["seq"]}

    def _edit(self, conditions: Conditions, *, at_end: bool) -> Job[list[Json] | None]:
        """Plan and write one step, or return None if that fails.

        With `at_end`, new notes are returned, for the host to append after the user's messages.
        """
        driver = self.driver
        if self._write_backoff.skips_left and not conditions.refused:
            self._write_backoff.note("skipped")
            return None
        try:
            draft = yield from driver.plan(conditions)
            edits = [planned.edit for planned in draft.plan]
            notes: list[Json] = []
            while at_end and edits and isinstance(last := edits[-1], Append):
                notes.insert(0, messages.note_message(last.note, last.cause))
                edits.pop()
            yield from driver.commit(edits, notice=_describe_folds(draft.changes))
        except NotWritten as reason:
            driver.warn(f"nothing was written: {reason}")
            self._write_backoff.note("failed")
            return None
        except ContextError as error:
            if error.code != "cancelled":
                driver.warn(str(error), topic=error.code)
            return None
        if edits:
            self._write_backoff.note("committed")
        for change in draft.changes if self._engine.settings.debug else ():
            driver.print(change.describe())
        return notes


def _describe_folds(changes: Sequence[Change]) -> str:
    folds = [change for change in changes if change.cause in _FOLD_CAUSES and change.ref]
    if (saved := sum(fold.tokens_before - fold.tokens_after for fold in folds)) <= 0:
        return ""
    return (
        f"folded about {saved:,} tokens of earlier steps, such as {folds[0].ref}. "
        "The model can recall them."
    )
