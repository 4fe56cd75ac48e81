"""Collects what a reader finds, in the order of the log, into a run of whole steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ctxfold.replay import run
from ctxfold.replay.readers.shapes import Damage, Json, as_object
from ctxfold.replay.run import Message, Run, Step

MAX_REQUESTS = 10_000


@dataclass
class _Draft:
    inputs: list[Message]
    time: float | None
    key: str
    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[Message] = field(default_factory=list)
    results: dict[int, Message] = field(default_factory=dict)
    """By the position of the call, since logs reuse ids."""

    @property
    def only_reasons(self) -> bool:
        return not (self.texts or self.calls)

    def message(self) -> Message:
        answered = [call for position, call in enumerate(self.calls) if position in self.results]
        return run.reply("\n".join(self.texts), answered, "\n".join(self.thoughts))


class Recorder:
    """A call counts only once its result is seen: without one, the client never ran it."""

    def __init__(self) -> None:
        self.model = ""
        self.hour_cache = False
        self.notices: list[str] = []
        self._tools: list[Message] = []
        self._first_prompt_tokens = 0
        self._drafts: list[_Draft] = []
        self._inputs: list[Message] = []
        self._open_calls: defaultdict[str, list[tuple[_Draft, int]]] = defaultdict(list)
        self._orphans = 0
        self._replying = False
        self._now: float | None = None
        self._last_event: float | None = None

    def at(self, time: float | None) -> None:
        """Date what comes next. Time never runs backward."""
        if time is not None:
            self._now = max(time, self._now or time)

    def offer(self, tools: Sequence[Json]) -> None:
        """Take the first tool schemas that the log shows, in any provider's shape."""
        self._tools = self._tools or [_chat_schema(tool) for tool in tools]

    def instruct(self, text: str) -> None:
        """Put a system prompt that the log keeps apart in front of the first messages."""
        if text:
            first = self._drafts[0].inputs if self._drafts else self._inputs
            first.insert(0, {"role": "system", "content": text})

    def counted(self, prompt_tokens: int) -> None:
        """Take the provider's count for the latest request, if that was the first."""
        if len(self._drafts) == 1:
            self._first_prompt_tokens = self._first_prompt_tokens or prompt_tokens

    def say(self, role: str, text: str) -> None:
        if role not in ("system", "developer", "user"):
            raise Damage(f"the role {role[:40]!r} is not known")
        if text:
            self._inputs.append({"role": "user" if role == "user" else "system", "content": text})
            self._replying, self._last_event = False, self._now

    def reply(
        self,
        text: str = "",
        *,
        reasoning: str = "",
        calls: Sequence[Message] = (),
        key: str = "",
        continues: bool = False,
    ) -> None:
        """Add a reply, or a piece of the latest one.

        It is a piece if it has the same `key`, or if it `continues` and nothing came between.
        """
        same_key = key and self._drafts and self._drafts[-1].key == key
        # Reasoning alone is no reply, so whatever follows it belongs with it.
        continues = continues or (self._replying and self._drafts[-1].only_reasons)
        if not (same_key or (continues and self._replying)):
            self._begin_step(key)
        draft = self._drafts[-1]
        draft.texts += filter(None, [text])
        draft.thoughts += filter(None, [reasoning])
        for call in calls:
            self._open_calls[call["id"]].append((draft, len(draft.calls)))
            draft.calls.append(call)
        self._replying, self._last_event = True, self._now

    def result(self, call_id: str, text: str, *, is_error: bool = False) -> None:
        if waiting := self._open_calls.get(call_id):
            draft, position = waiting.pop()
            draft.results[position] = run.result(call_id, text, is_error=is_error)
        else:
            self._orphans += 1
        self._replying, self._last_event = False, self._now

    def finish(self, name: str, source: str) -> Run:
        unanswered = sum(map(len, self._open_calls.values()))
        left_out = {"calls with no result": unanswered, "results with no call": self._orphans}
        return Run(
            name=name,
            source=source,
            steps=self._steps(),
            tools=self._tools,
            model=self.model or None,
            first_prompt_tokens=self._first_prompt_tokens or None,
            hour_cache=self.hour_cache,
            notices=self.notices + [f"{what} left out: {n}" for what, n in left_out.items() if n],
        )

    def _begin_step(self, key: str) -> None:
        if len(self._drafts) == MAX_REQUESTS:
            raise Damage(f"the run has more than {MAX_REQUESTS:,} requests, the limit for one run")
        # A request leaves when its last input is ready, well before its reply is logged.
        sent = self._now if self._last_event is None else self._last_event
        self._drafts.append(_Draft(self._inputs, sent, key))
        self._inputs = []

    def _steps(self) -> list[Step]:
        steps: list[Step] = []
        inputs: list[Message] = []
        for draft in self._drafts:
            inputs += draft.inputs
            if draft.texts or draft.thoughts or draft.results:
                results = list(draft.results.values())
                steps.append(
                    Step(inputs=inputs, reply=draft.message(), results=results, time=draft.time)
                )
                inputs = []
        return steps


def _chat_schema(tool: Json) -> Message:
    function = as_object(tool.get("function", tool), "a tool's `function`")
    return {"type": "function", "function": dict(function)}
