"""The times that the model asked for text that it lacked, and the edits that had hidden it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from ctxfold.core.errors import Refused
from ctxfold.core.items import Call
from ctxfold.engine.recall import originals
from ctxfold.inspector.comparison import Comparison, text_of
from ctxfold.inspector.sessions import engine_of, format_of, setup_of
from ctxfold.inspector.stretches import ExplainedEdit
from ctxfold.inspector.timeline import Timeline


@dataclass(slots=True)
class PastRecall:
    request: int
    """The one that the model answered with this call; 0 if it came before the first."""
    is_search: bool
    asked: str
    """The ref, or the words that it searched for."""
    answer: str | None = None
    answer_node: bytes = b""
    number: int = 0
    """The first message that it asked for; 0 if that is not known."""
    hidden_by: ExplainedEdit | None = None


class RecallFinder:
    """Reads each message of a timeline once, on every branch."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._read = timeline, 0
        self._found: list[PastRecall] = []
        self._known: set[Call] = set()
        self._unanswered: dict[str, list[PastRecall]] = {}

    def recalls(self) -> list[PastRecall]:
        session = self._timeline.session
        format, names = format_of(setup_of(session)), engine_of(setup_of(session)).names
        for node, requests in self._timeline.arrivals[self._read :]:
            for item in format.read(session.messages[node]):
                if item.role == "result" and (
                    calls := self._unanswered.get(item.call_id or item.tool)
                ):
                    recall = calls.pop(0)
                    recall.answer, recall.answer_node = text_of(item), node
                for call in item.calls:
                    if (tool := names.default(call.name)) in ("recall", "search_history"):
                        self._note(call, tool, session.parents[node], requests)
        self._read = len(self._timeline.arrivals)
        return self._found

    def _note(self, call: Call, tool: str, parent: bytes, requests: int) -> None:
        # A caller who edits an early message stores the later ones again, with their old calls.
        is_reply = parent in self._timeline.session.requested_under
        if call in self._known and not is_reply:
            return
        self._known.add(call)
        arguments, is_search = call.parsed(), tool == "search_history"
        asked = arguments.get("query" if is_search else "ref") if type(arguments) is dict else None
        recall = PastRecall(requests, is_search, asked if type(asked) is str else call.arguments)
        self._found.append(recall)
        self._unanswered.setdefault(call.id or call.name, []).append(recall)


def trace(recall: PastRecall, later: Comparison) -> None:
    """Find what hid the recalled text, if the recall lies on the path of the `later` request."""
    if recall.is_search or recall.number or recall.answer_node not in later.branch.nodes:
        return
    with suppress(Refused, IndexError):
        recall.number = originals(later.branch.surface, recall.asked)[0].number
    for edit in later.edits:
        if edit.request <= recall.request and edit.first <= recall.number <= edit.last:
            recall.hidden_by = (recall.hidden_by or edit) if edit.hides else None
