"""A plain loop in OpenAI's format, driven one step at a time."""

import json

from support.dsh import noise, offered_range

from ctxfold import Context, Profile


class Agent:
    def __init__(self, strategy="dcp", window=200_000, store=":memory:", **config):
        self.context = Context(
            store, session="s", model=Profile(window=window), strategy=strategy, config=config
        )
        self.history = []
        self.request = None

    @property
    def text(self):
        return "\n".join(message["content"] or "" for message in self.request.messages)

    def prepare(self):
        self.request = self.context.prepare(self.history)
        return self.request

    def say(self, text):
        if self.history:
            self.history.append({"role": "assistant", "content": "Done."})
        self.history.append({"role": "user", "content": text})
        self.prepare()

    def step(self, output, name="read", *, failed=False, **arguments):
        """Add a call and its result, and return the result's ref."""
        call_id = f"call{len(self.history)}"
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": call_id, "type": "function", "function": function}
        self.history.append({"role": "assistant", "content": None, "tool_calls": [call]})
        self.history.append(
            {"role": "tool", "tool_call_id": call_id, "content": output, "is_error": failed}
        )
        self.prepare()
        return f"m{len(self.history):04d}"

    def work(self, steps, lines=60):
        for _ in range(steps):
            self.step(noise(len(self.history), lines), path=f"{len(self.history)}.py")

    def tool(self, name, **arguments):
        output = self.context.run_tool(name, arguments)
        self.step(output, name, **arguments)
        return output

    def compress(self, summary="SUMMARY", **span):
        span = span or offered_range(self.context.run_tool("dcp_context", {}))
        return self.tool("compress", topic="work", content=[{**span, "summary": summary}])
