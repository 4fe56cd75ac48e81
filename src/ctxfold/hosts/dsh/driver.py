"""Drives the engine for one dsh session, with the shim doing all the I/O."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Edit
from ctxfold.core.errors import ContextError
from ctxfold.core.items import Json
from ctxfold.core.quoting import printable
from ctxfold.core.usage import Usage
from ctxfold.engine.accounts import Charge
from ctxfold.engine.attempt import Attempt
from ctxfold.engine.effects import Summary, SummaryCall, Transition
from ctxfold.hosts.dsh import messages
from ctxfold.hosts.dsh.mirror import Mirror
from ctxfold.hosts.dsh.setup import PluginSetup
from ctxfold.hosts.dsh.tasks import Job, Task
from ctxfold.hosts.dsh.writes import encode, node_seqs, record

_MOST_STALE_PLANS = 20
BUSY = "the agent is busy; try again when it is idle"


class NotWritten(Exception):
    """The log was left as it was. The message says why."""


class Driver:
    """One dsh session. It is the `Host` of the engine's attempts."""

    def __init__(self, setup: PluginSetup, header: Json) -> None:
        self.setup, self.header, self.mirror = setup, header, Mirror(setup)
        self._notices: list[Json] = []
        self._told: set[str] = set()
        self._planned_at = 0
        try:
            self.engine = setup.engine_for(header)
        except ContextError as error:  # an agent must not disable us by spoiling ctxfold.toml
            self.engine = setup.engine_for({**header, "cwd": None})
            self.warn(f"{error} The file is ignored.")

    def warn(self, text: str, *, topic: str = "") -> None:
        """Tell the user on the page and on standard error, once for each topic."""
        if (topic := topic or text) not in self._told:
            self._told.add(topic)
            self._notices.append({"text": _printable(text), "isWarning": True})

    def print(self, text: str) -> None:
        """Write to the host's standard error only."""
        self._notices.append({"text": _printable(text), "isWarning": False})

    def take_notices(self) -> list[Json]:
        if self.mirror.unreadable:
            self.warn("this log has entries from another version of ctxfold; they are left alone")
        notices, self._notices = self._notices, []
        return notices

    def conditions(self, incoming: int = 0) -> Conditions:
        return self.mirror.traffic.conditions(time.time(), incoming)

    def plan(self, conditions: Conditions, start: Draft | None = None) -> Job[Draft]:
        """Run the engine's step, making the summary calls that it asks for."""
        traffic, self._planned_at = self.mirror.traffic, self.mirror.revision
        attempt = Attempt(self.engine, traffic.accounts, traffic.profile, self)
        try:
            draft: Draft = yield from attempt.run((start or self.mirror).surface, conditions)
        except ContextError as error:
            if error.code != "cancelled":
                yield from self._note_summary(attempt.outcome)
            raise
        yield from self._note_summary(attempt.outcome)
        return draft

    def commit(
        self,
        edits: Sequence[Edit],
        *,
        command_id: str | None = None,
        idle: bool = False,
        notice: str = "",
    ) -> Job[None]:
        """Write edits that were planned on the surface as it is now, and a line for the page."""
        if edits:
            if self.mirror.brackets.if_cut_off:
                raise NotWritten("the host is compacting this conversation")
            last = [record("notice", level="info", text=notice)] if notice else []
            yield from self.write(lambda: encode(self.mirror, edits, command_id) + last, idle=idle)

    def write(self, make_writes: Callable[[], list[Json]], *, idle: bool = False) -> Job[None]:
        """Have the shim append. If only bookkeeping got in first, the same plan is tried again."""
        mirror = self.mirror
        state = mirror.revision, mirror.turn
        for _ in range(_MOST_STALE_PLANS):
            plan = {"seq": mirror.seq, "inTurn": mirror.turn is not None, "writes": make_writes()}
            outcome = yield Task("commitIdle" if idle else "commit", plan)
            if outcome.get("aborted"):
                raise ContextError("cancelled", "The turn was cancelled.")
            if error := outcome.get("error"):
                raise NotWritten(
                    BUSY if "active work" in error else f"the host's check failed: {error}"
                )
            if not outcome.get("stale"):
                return
            if state != (mirror.revision, mirror.turn):
                break
        raise NotWritten("the conversation changed in the meantime")

    def begin(self, transition: Transition) -> Job[bool]:
        yield from ()  # the host's own events will show the transition, if it comes about
        return True

    def skip(self) -> Job[None]:
        yield from self.write(lambda: [record("summary", outcome="skipped")])

    def reserve(self, call: SummaryCall, charge: Charge) -> Job[int]:
        reserve = record("reserve", prompt=call.prompt_tokens, output=call.max_output)
        yield from self.write(lambda: [reserve])
        return self.mirror.traffic.accounts.issued

    def ask(self, call: SummaryCall) -> Job[Summary | Exception]:
        mirror = self.mirror
        system = [mirror.system_seq] if call.units and mirror.system_seq is not None else []
        seqs = system + node_seqs(call.units, mirror.seqs)
        reply = yield Task(
            "ask", {"seqs": seqs, "text": call.instruction, "maxTokens": call.max_output}
        )
        usage, finish = messages.read_usage(reply.get("usage")), reply.get("finish") or {}
        if reply.get("aborted") or finish.get("kind") == "aborted":
            return ContextError("cancelled", "The turn was cancelled.")
        if failure := finish.get("failure") or reply.get("error"):
            return RuntimeError(failure)
        return Summary(reply["text"], usage, finish.get("kind", "unknown"))

    def settle(self, ticket: int, usage: Usage | None) -> Job[None]:
        # The record holds the first four counts of a `Usage`, which are all that dsh reports.
        yield from self.write(lambda: [record("settle", usage=usage and usage[:4])])
        if self.mirror.revision != self._planned_at:
            raise NotWritten("the conversation changed while the summary was being written")

    def _note_summary(self, outcome: str) -> Job[None]:
        """Log what changes the summariser's backoff, so that it lasts through a restart."""
        if outcome == "failed" or (
            outcome == "committed" and self.mirror.traffic.accounts.backoff.failures
        ):
            yield from self.write(lambda: [record("summary", outcome=outcome)])


def _printable(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
