"""What happens at each of the host's hooks. Each method is one that the shim calls."""

from __future__ import annotations

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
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
from ctxfold.hosts.dsh.setup import Setup
from ctxfold.hosts.dsh.tasks import Job
from ctxfold.hosts.dsh.writes import record
from ctxfold.providers import read_refusal


class Hooks:
    def __init__(self, setup: Setup, header: Json) -> None:
        self.driver = Driver(setup, header)
        self._mirror, self._engine = self.driver.mirror, self.driver.engine
        self._commands = CommandRunner(self.driver)
        self._write_backoff = Backoff()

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
            return {"consumed": list(consumed), "endsTurn": bool(consumed)}
        calls_model = continues or bool(notes)
        conditions = self.driver.conditions(sum(item.tokens for item in incoming))
        notes += yield from self._edit(conditions, at_end=True)
        plan = {"consumed": list(consumed), "notes": notes, "callsModel": calls_model}
        return plan | {"reject": self._is_over_budget(conditions)}

    def failed(self, params: Json) -> Job[bool]:
        """After a failed request. True asks the host to send it again."""
        before = self._mirror.surface.tokens
        if not (read_refusal(params["failure"]) and self._mirror.traffic.may_recover):
            return False
        conditions = self.driver.conditions()._replace(refused=True)
        yield from self._edit(conditions, at_end=False)
        return self._mirror.surface.tokens < before and not self._is_over_budget(conditions)

    def rewritten(self, params: Json) -> Job[None]:
        """After the host's own compaction has answered an overflow."""
        yield from self._edit(self.driver.conditions(), at_end=False)

    def guard(self, params: Json) -> Job[str | None]:
        yield from ()  # every hook is a job, though this one has no task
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
            driver.tell(f"nothing was written: {reason}")
            return f"Refused, and nothing was changed: {reason}."
        if name == surface.names.recall and self._engine.settings.subagents.read_child_session:
            return with_child_report(driver, text, conditions)
        return text

    def command(self, params: Json) -> Job[Json]:
        return (yield from self._commands.from_user(params))

    def compact(self, params: Json) -> Job[Json | None]:
        """`/compact`, where we are the host's compaction."""
        driver, before = self.driver, self._mirror.last_summary
        request_window(request := Draft(self._mirror.surface))
        draft = yield from driver.plan(driver.conditions(), request)
        edits = [p.edit for p in draft.plan if not isinstance(p.edit, Append)]
        yield from driver.commit(edits, command_id=params["commandId"])
        if (summary := self._mirror.last_summary) is before:
            return None
        shadowed = {key: summary["data"][key] for key in ("shadowedSeqs", "shadowedTokenCount")}
        return {**shadowed, "summarySeq": summary["seq"]}

    def _edit(self, conditions: Conditions, *, at_end: bool) -> Job[list[Json]]:
        """Plan and write one step. With `at_end`, return new notes for the host to append."""
        driver = self.driver
        if self._write_backoff.skips_left and not conditions.refused:
            self._write_backoff.note("skipped")
            return []
        try:
            draft = yield from driver.plan(conditions)
            edits = [planned.edit for planned in draft.plan]
            notes: list[Json] = []
            while at_end and edits and isinstance(last := edits[-1], Append):
                notes.insert(0, messages.note_message(last.note, last.cause))
                edits.pop()
            yield from driver.commit(edits)
        except NotWritten as reason:
            driver.tell(f"nothing was written: {reason}")
            self._write_backoff.note("failed")
            return []
        except ContextError as error:
            if error.code != "cancelled":
                driver.tell(str(error), topic=error.code)
            return []
        if edits:
            self._write_backoff.note("committed")
        for change in draft.changes if self._engine.settings.debug else ():
            driver.say(change.describe())
        return notes

    def _is_over_budget(self, conditions: Conditions) -> bool:
        traffic = self._mirror.traffic
        charge = traffic.charge("request", conditions.overhead + self._mirror.surface.tokens)
        try:
            traffic.accounts.require(self._engine.settings.budget, charge)
        except ContextError as error:
            self.driver.say(f"budget_exhausted: {error}")
            return True
        return False
