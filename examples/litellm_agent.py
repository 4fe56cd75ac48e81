"""A plain loop on LiteLLM reads more source than its window holds.

    pip install . litellm
    ANTHROPIC_API_KEY=... python litellm_agent.py

It calls a paid model. The window is set small, so that ctxfold has work to do early.
"""

import inspect
import json
from dataclasses import replace
from importlib import import_module
from typing import Any
from uuid import uuid4

import litellm

from ctxfold import Change, Context

MODEL = "anthropic/claude-sonnet-5-5"
MODULES = ("bisect", "colorsys", "fnmatch", "getopt", "glob", "graphlib", "queue", "sched", "shlex")
TASK = f"Read these modules one at a time, then name the simplest: {', '.join(MODULES)}."
READ_MODULE = {
    "name": "read_module",
    "description": "Return the source of a module.",
    "parameters": {"type": "object", "properties": {"name": {"type": "string"}}},
}


def read_module(tool: str, arguments: str) -> str:
    name = json.loads(arguments).get("name")
    return inspect.getsource(import_module(name)) if name in MODULES else "No such module."


def show(change: Change) -> None:
    print(change.describe())


with Context(":memory:", model=MODEL) as known:
    small = replace(known.profile, window=16_000)

with Context("agent.db", session=uuid4().hex, model=small, on_event=show) as context:
    tools = [{"type": "function", "function": READ_MODULE}, *context.tools]
    history: list[Any] = [
        {"role": "system", "content": f"You review code.\n\n{context.guidance}"},
        {"role": "user", "content": TASK},
    ]
    while True:
        body = {"model": MODEL, "max_tokens": 1_000, "tools": tools, "messages": history}
        request = context.prepare_body(body)
        try:
            response = litellm.completion(**request.body)
        except litellm.exceptions.BadRequestError as error:
            request = request.recover(error)
            response = litellm.completion(**request.body)
        request.record(response.usage)
        reply = response.choices[0].message
        history.append(reply.model_dump(exclude_none=True, warnings=False))
        if not reply.tool_calls:
            break
        for call in reply.tool_calls:
            result = context.dispatch(call.function.name, call.function.arguments, read_module)
            history.append({"role": "tool", "tool_call_id": call.id, "content": result})
    print(reply.content)
