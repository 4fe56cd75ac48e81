"""A conversation whose every request is checked by the scripted provider and the SDK's types."""

import base64
import itertools
import json

from support.dialects import ALL_DIALECTS, rows
from support.sdk_types import assert_of_sdk_types

from ctxfold import Context, Profile
from ctxfold.scripted import Reply, ScriptedModel


def within(value):
    """Return every dict within a value, in order."""
    if isinstance(value, dict):
        return [value, *within(list(value.values()))]
    return [part for child in value for part in within(child)] if isinstance(value, list) else []


def as_json(value):
    return json.dumps(value, default=lambda data: base64.b64encode(data).decode())


class JudgedRun:
    def __init__(self, format, window=200_000, *, types=True, rules=None, profile=None, **options):
        self.dialect, self._types = ALL_DIALECTS[format], types
        model = Profile(window=window, **profile or {})
        self.context = Context(":memory:", session="s", model=model, format=format, **options)
        self.history, self.request = [self.dialect.user("Check every shard.")], None
        self._provider = ScriptedModel(lambda request: Reply("ok"), cache=False, **rules or {})
        self._numbers = itertools.count()

    def send(self, *messages):
        self.history += messages
        self.request = self.context.prepare(self.history)
        self.judge(self.request.messages)
        return self.request.messages

    def refusal(self, messages):
        format = self.dialect.name
        field = {"responses": "input", "gemini": "contents"}.get(format, "messages")
        body = {"model": "test", field: json.loads(as_json(messages))}
        sent = self._provider.send(format, body | {"toolConfig": {"tools": [{"systemTool": {}}]}})
        return None if sent.status == 200 else sent.outcome.message

    def judge(self, messages):
        assert not (refusal := self.refusal(messages)), refusal
        if self._types:
            assert_of_sdk_types(self.dialect.name, messages)

    def step(self, lines=40):
        n = next(self._numbers)
        return self.dialect.step(f"call{n}", "read", {"path": f"{n}.log"}, rows(f"log{n}", lines))

    def work(self, steps, lines=40):
        for _ in range(steps):
            self.send(*self.step(lines))
        return self.request.messages

    def fold(self, after=6):
        """Go on until all that came before is old, and have it folded."""
        self.history += [message for _ in range(after) for message in self.step()]
        self.context.save(self.history)
        self.context.new_window()
        return self.send()

    def call(self, name, **arguments):
        """Have the model call one of our tools, and return the request that holds the answer."""
        answer = self.context.run_tool(name, arguments)
        return self.send(*self.dialect.step(f"call{next(self._numbers)}", name, arguments, answer))
