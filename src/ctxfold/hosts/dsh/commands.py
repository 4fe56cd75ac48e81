"""`/dcp` on dsh: picks the moment at which the host allows each command's writes."""

from __future__ import annotations

from ctxfold.core.edits import Edit, Mask, Remember
from ctxfold.core.errors import Refused
from ctxfold.core.items import Json
from ctxfold.engine.commands import Commands
from ctxfold.engine.engine import MANUAL
from ctxfold.hosts.dsh import messages, totals
from ctxfold.hosts.dsh.driver import BUSY, Driver, NotWritten
from ctxfold.hosts.dsh.tasks import Job, Task
from ctxfold.hosts.dsh.writes import record

COMMANDS = [
    {
        "name": "dcp",
        "description": "Inspect or change what ctxfold keeps in the context",
        "input": {"hint": "help | context | stats | manual | sweep | compress | show | decompress"},
        "prefix": "",
    },
    {
        "name": "dcp-compress",
        "description": "Ask the model to compress finished work",
        "input": {"hint": "what to focus on"},
        "prefix": "compress ",
    },
]
_NEED_IDLE = ("sweep", "compress", "recompress", "window")


class CommandRunner:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._outcome: Json | None = None
        self._awaited = False

    def from_user(self, params: Json) -> Job[Json]:
        """Run a command that came through the host's command service."""
        try:
            outcome = yield from self._from_user(params["line"].strip(), params["commandId"])
        except (Refused, NotWritten) as reason:
            return _error(reason)
        if params.get("lastWarning") and params["line"].split()[:1] == ["context"]:
            outcome["text"] += f"\nctxfold's last warning: {params['lastWarning']}"
        return outcome

    def in_turn(self, line: str) -> Job[list[Json]]:
        """Run a command that came as a turn's message. Returns what to send to the model."""
        driver, prompts = self._driver, []
        try:
            text, commands = self._run(line)
            yield from driver.commit([planned.edit for planned in commands.draft.plan])
            outcome = {"kind": "success", "text": text}
            prompts = [messages.prompt_message(commands.prompt)] if commands.prompt else []
        except (Refused, NotWritten) as reason:
            outcome = _error(reason)
        self._outcome = outcome
        if not self._awaited:  # nobody holds a command's result, so it goes to the terminal and log
            driver.print(outcome["text"])
            try:
                yield from driver.write(lambda: [record("output", **outcome)])
            except NotWritten as reason:
                driver.warn(f"nothing was written: {reason}")
        return prompts

    def _from_user(self, line: str, command_id: str) -> Job[Json]:
        driver, words = self._driver, line.split()
        changes = bool(words) and (words[0] in _NEED_IDLE or "--into-context" in words)
        if changes and driver.mirror.turn is not None:
            raise NotWritten(BUSY)
        text, commands = self._run(line)
        edits = [p.edit for p in commands.draft.plan if not _is_logged_by_host(p.edit)]
        if any(isinstance(edit, Mask) for edit in edits):
            return (yield from self._through_turn(line))
        yield from driver.commit(edits, command_id=command_id, idle=True)
        if commands.prompt:
            yield Task("followUp", {"message": messages.prompt_message(commands.prompt)})
        return {"kind": "success", "text": text}

    def _through_turn(self, line: str) -> Job[Json]:
        """A result can be rewritten only inside a turn, so open one that calls no model."""
        self._outcome, self._awaited = None, True
        try:
            yield Task("followUp", {"message": messages.control_message(line), "wait": True})
        finally:
            self._awaited = False
        return self._outcome or _error("the turn that it needed did not start")

    def _run(self, line: str) -> tuple[str, Commands]:
        driver, mirror = self._driver, self._driver.mirror
        commands = Commands(
            driver.engine, mirror.surface, driver.conditions(), restores_exactly=False
        )
        text = commands.run(line)
        if line.split()[:1] == ["stats"]:
            text = f"{totals.describe(driver)}\n{text}"
        elif line.split()[:1] == ["context"]:
            for outcome, count in mirror.brackets.outcomes.items():
                if outcome != "committed":
                    text += f"\nCompactions {outcome}: {count}."
            if mirror.unreadable:
                text += f"\nLeft alone, as of an unknown version: events {mirror.unreadable[:20]}."
        return text, commands


def _is_logged_by_host(edit: Edit) -> bool:
    return isinstance(edit, Remember) and edit.key == MANUAL


def _error(reason: object) -> Json:
    return {"kind": "error", "text": f"Nothing was changed: {str(reason).removesuffix('.')}."}
