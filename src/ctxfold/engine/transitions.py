"""The `summary` and `reset` strategies: one transition each, and never another in its place."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Append, Note, Remember
from ctxfold.core.items import Call
from ctxfold.core.protection import Protection
from ctxfold.core.quoting import heading
from ctxfold.core.refs import span_ref
from ctxfold.core.settings import Settings
from ctxfold.core.surface import Surface
from ctxfold.engine import notebook
from ctxfold.engine.effects import Steps, Transition
from ctxfold.engine.summaries import (
    SMALLEST_BLOCK_TOKENS,
    WINDOW_TOPIC,
    Summariser,
    block_maker,
    failure,
)
from ctxfold.policies.windows import Clearing

NEW_WINDOW = "new_window"
"""The memory key that asks for a transition at the next step."""
_RECEIPTED = ("new_context", "notes", "context_left")
"""Tools whose results need no second look after a reset."""
_REMINDER_RATIO = 0.85
_WORTHWHILE_SHARE = 0.1
_NOTE_SHARE = 0.1
_QUESTION = re.compile(r"[?？][^?？]{0,200}\Z")


def window_id(surface: Surface, offset: int = 0) -> str:
    closed = sum(
        unit.note.kind == "window" or unit.note.topic == WINDOW_TOPIC
        for unit in surface.notes.values()
        if unit.note
    )
    return f"w{closed + 1 + offset}"


def trigger(conditions: Conditions, settings: Settings) -> int:
    """Return the size of the surface beyond which a transition starts."""
    return min(
        int(settings.transition.trigger_ratio * conditions.window) - conditions.overhead,
        conditions.room,
    )


def announce(
    kind: Literal["summary", "reset"], surface: Surface, conditions: Conditions, requested: bool
) -> Transition:
    tokens, window = surface.tokens + conditions.overhead, window_id(surface)
    if requested:
        return Transition(kind, "requested", window, tokens)
    return Transition(kind, "overflow" if conditions.refused else "pressure", window, tokens)


class Transitions:
    def __init__(
        self, kind: Literal["summary", "reset"], settings: Settings, protection: Protection
    ) -> None:
        self._kind, self._settings, self._protection = kind, settings, protection

    def run(self, draft: Draft, conditions: Conditions, requested: bool) -> Steps[None]:
        surface, limit = draft.surface, trigger(conditions, self._settings)
        needed = surface.tokens > conditions.room
        if not (requested or surface.tokens > limit):
            self._remind(draft, limit)
            return
        end, clearing = self._clearing(surface, conditions, limit)
        hopeless = surface.tokens - clearing.tokens >= conditions.room
        worthwhile = requested or needed or clearing.tokens >= _WORTHWHILE_SHARE * conditions.room
        least = SMALLEST_BLOCK_TOKENS if self._kind == "summary" else 1
        if hopeless or clearing.tokens < least or not worthwhile:
            return
        if not (yield announce(self._kind, surface, conditions, requested)):
            return
        if self._kind == "reset":
            clearing.apply(draft, _window_maker(draft, end), "reset")
        else:
            yield from self._summarise(draft, conditions, clearing, end)

    def _clearing(
        self, surface: Surface, conditions: Conditions, limit: int
    ) -> tuple[int, Clearing]:
        """Choose what leaves. If that would free too little, only protected text is spared."""
        kept = self._settings.transition.kept_user_tokens if self._kind == "summary" else 0
        answered = _answered_end(surface)
        protects = self._settings.compress.protect_user_messages
        awaited = answered - _is_awaited(surface, answered, conditions, protects)
        for end, keep_restored in ((awaited, True), (awaited, False), (answered, False)):
            clearing = Clearing(
                surface,
                conditions,
                self._protection,
                end,
                user_tokens=min(kept, conditions.room // 2),
                keep_request=False,
                keep_restored=keep_restored,
            )
            left = surface.tokens - clearing.tokens + _NOTE_SHARE * conditions.room
            if left < (limit if keep_restored else conditions.room):
                break
        return end, clearing

    def _summarise(
        self, draft: Draft, conditions: Conditions, clearing: Clearing, end: int
    ) -> Steps[None]:
        surface, trial = draft.surface, draft.branch()
        if not conditions.can_summarize:
            raise failure("the strategy `summary` needs summarize= and the whole history")
        summariser = Summariser(self._settings.transition, conditions)
        summary = yield from summariser.dropping_oldest(surface, end)
        clearing.apply(trial, block_maker(trial, summary, surface.units[end - 1].last), "summary")
        before, after = surface.tokens, trial.surface.tokens
        if after < before and after <= conditions.room:
            draft.adopt(trial)
        elif before > trigger(
            conditions, self._settings
        ):  # else it was only asked for, and too early
            raise failure(f"it would leave {after} tokens where there were {before}")

    def _remind(self, draft: Draft, limit: int) -> None:
        surface = draft.surface
        if self._kind != "reset" or not _REMINDER_RATIO * limit <= surface.tokens < limit - 64:
            return
        earlier = surface.latest_note.get("reminder")
        said = earlier and earlier.ref not in surface.hidden_by
        last = surface.units[-1]
        if not (said or last.unanswered() or last.items[-1].role == "assistant"):
            text = heading(
                f"about {limit - surface.tokens} tokens are left before the context is cleared. "
                f"Save what you need with {surface.names.notes}, then go on"
            )
            draft.apply(Append(draft.note("reminder", text), "reset"))


def request_window(draft: Draft) -> None:
    draft.apply(Remember(NEW_WINDOW, "requested"))


def take_request(draft: Draft) -> bool:
    """Tell whether a new window was asked for, and forget that it was."""
    if requested := NEW_WINDOW in draft.surface.memory:
        draft.apply(Remember(NEW_WINDOW, ""))
    return requested


def _answered_end(surface: Surface) -> int:
    """Return the position after the last reply. What the user said since stays where it is."""
    end = len(surface.units)
    while end and surface.units[end - 1].role != "assistant" and not surface.units[end - 1].note:
        end -= 1
    return end


def _is_awaited(surface: Surface, end: int, conditions: Conditions, protects_user: bool) -> bool:
    """Tell whether the last reply, the unit before `end`, has yet to do its job.

    That is a page that the model asked to read. Where the user's words are protected, it is also
    a final report, and a question without which the user's next words would lose their sense.
    """
    if not end or (unit := surface.units[end - 1]).note:
        return False
    if calls := [call for item in unit.items for call in item.calls]:
        return any(_reads_back(surface, call) for call in calls)
    is_open = end == len(surface.units) or _QUESTION.search(unit.items[-1].text)
    return bool(protects_user and is_open) and unit.tokens < conditions.room // 4


def _reads_back(surface: Surface, call: Call) -> bool:
    tool = surface.names.default(call.name)
    return tool == "recall" or (tool == "notes" and ("action", "read") in call.strings())


def _window_maker(draft: Draft, end: int) -> Callable[[], Note]:
    surface, names = draft.surface, draft.surface.names
    title = (
        f"the context was cleared. This is window {window_id(surface, 1)}; the previous one was "
        f"{window_id(surface)}, the first w1"
    )
    if sum(unit.role == "user" for unit in surface.units) > 1:
        title += ". Any request above but the user's latest is finished work"
    way_back = (
        f"The earlier messages ({span_ref(1, surface.units[end - 1].last)}) are hidden, not lost: "
        f"call {names.search_history} before you answer anything that depends on them."
    )
    last = surface.units[end - 1]
    results = last.results if last.step == surface.steps else ()
    receipted = [names[tool] for tool in _RECEIPTED]
    if unseen := ", ".join(r.ref for r in results if r.answers and r.answers.name not in receipted):
        way_back += f" You have not seen the result of your last call: {names.recall} {unseen}."
    return lambda: draft.note("window", f"{heading(title)}\n{notebook.hint(surface)}\n{way_back}")
