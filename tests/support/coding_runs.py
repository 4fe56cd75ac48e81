"""A made-up coding agent that drives a `Context`, for tests of what the policy hides and keeps."""

import json
import random

from ctxfold import Context, Profile

PRICES = {"input": 2, "cache_read": 0.1, "cache_write": 2.5, "output": 10}
WORDS = ("order", "batch", "route", "limit", "cursor", "header", "parcel", "ticket", "ledger")


def source_lines(seed, count=40):
    """Return lines of code that no other seed gives."""
    rng = random.Random(seed)

    def name():
        return f"{rng.choice(WORDS)}_{rng.choice(WORDS)}_{rng.randrange(16**4):x}"

    def words():
        return ", ".join(rng.choices(WORDS, k=6))

    return [f"    {name()} = merge({words()})" for _ in range(count)]


def source(seed, count=40):
    return "\n".join(source_lines(seed, count))


def numbered(lines, first=1):
    return "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines, first))


class Run:
    """Sends one request before each reply, and keeps them all."""

    def __init__(self, store=":memory:", *, window=1_000_000, profile=None, **options):
        self.now = 0.0
        model = Profile(window=window, **(profile or PRICES))
        self.open = lambda: Context(
            store, session="run", model=model, clock=lambda: self.now, **options
        )
        self.context = self.open()
        self.history = [{"role": "user", "content": "Mend the parcel router."}]
        self.requests = []

    def request(self):
        self.requests.append(self.context.prepare(self.history))
        return self.requests[-1]

    def step(self, result, *, tool="read", say="", **arguments):
        """Take a step, and return the ref of its result."""
        self.request()
        call_id = f"call_{len(self.history)}"
        function = {"name": tool, "arguments": json.dumps(arguments)}
        calls = [{"id": call_id, "type": "function", "function": function}]
        self.history.append({"role": "assistant", "content": say, "tool_calls": calls})
        self.history.append({"role": "tool", "tool_call_id": call_id, "content": result})
        return f"m{len(self.history):04d}"

    def browse(self, steps):
        """Read files that are never used again."""
        for _ in range(steps):
            seed = len(self.history)
            self.step(source(seed, 80), path=f"src/part_{seed}.py")

    def newest_result(self):
        return self.request().messages[-1]["content"]

    def shown(self):
        return "\n".join(message["content"] or "" for message in self.request().messages)

    def causes(self):
        return [change.cause for request in self.requests for change in request.changes]

    def expire(self):
        """Return the request after a pause that no cache outlasts."""
        self.now += 86_400
        return self.request()

    def arguments_of(self, message):
        calls = (json.loads(call["function"]["arguments"]) for call in message["tool_calls"])
        return "\n".join(str(value) for arguments in calls for value in arguments.values())

    def notes(self, request=None):
        contents = (message["content"] or "" for message in (request or self.request()).messages)
        return [text for text in contents if text.startswith("[ctxfold, not the user")]
