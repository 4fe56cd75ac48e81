"""Routes the shim's messages to the conversation that they are about."""

from __future__ import annotations

import json
from collections import OrderedDict
from typing import Any

from ctxfold.core.errors import ContextError
from ctxfold.core.items import Json
from ctxfold.engine.placeholders import PLACEHOLDER_START
from ctxfold.hosts.dsh.commands import COMMANDS
from ctxfold.hosts.dsh.hooks import Hooks
from ctxfold.hosts.dsh.setup import Setup, read_setup
from ctxfold.hosts.dsh.tasks import Job

_MOST_CONVERSATIONS = 64
_METHODS = ("step", "failed", "rewritten", "guard", "arrived", "tool", "command", "compact")


class Server:
    def __init__(self) -> None:
        self._setup: Setup | None = None
        self._conversations: OrderedDict[str, Hooks] = OrderedDict()
        self._jobs: dict[int, Job[Any]] = {}

    def answer(self, line: bytes) -> Json:
        """Return the reply to one line. Whatever goes wrong is a reply too."""
        message: Any = None
        try:
            message = json.loads(line)
            reply = self._dispatch(message)
        except ContextError as error:
            reply = {"error": str(error)}
        except Exception as error:
            reply = {"error": f"it could not act ({type(error).__name__}: {error})"}
        return {"id": message.get("id") if isinstance(message, dict) else None, **reply}

    def _dispatch(self, message: Json) -> Json:
        method = message["method"]
        if method == "hello":
            self._setup = read_setup(message)
            return {"result": _offer(self._setup)}
        if method == "forget":
            self._conversations.pop(message["session"], None)
            return {}
        if not (hooks := self._caught_up(message)):
            return {"resend": True}
        if method == "resume":
            if message["job"] not in self._jobs:
                raise ContextError("cancelled", "it was restarted in the middle of an operation")
            reply = self._advance(message["id"], self._jobs.pop(message["job"]), message["outcome"])
        elif method in _METHODS:
            reply = self._advance(message["id"], getattr(hooks, method)(message["params"]), None)
        else:
            raise ContextError("invalid_input", f"the shim sent the unknown method {method!r}")
        return reply | {"notices": hooks.driver.take_notices()}

    def _caught_up(self, message: Json) -> Hooks | None:
        """Return the session's conversation with the new events read, or None if it is lost."""
        assert self._setup, "the shim says hello first"
        name, conversations = message["session"], self._conversations
        if message["from"] == 0:
            conversations[name] = Hooks(self._setup, message["header"])
        hooks = conversations.get(name)
        if not hooks or hooks.driver.mirror.seq != message["from"]:
            return None
        conversations.move_to_end(name)
        if len(conversations) > _MOST_CONVERSATIONS and not self._jobs:
            conversations.popitem(last=False)
        hooks.driver.mirror.read(message["events"])
        return hooks

    def _advance(self, key: int, job: Job[Any], outcome: Any) -> Json:
        try:
            task = job.send(outcome)
        except StopIteration as finished:
            return {"result": finished.value}
        self._jobs[key] = job
        return {"job": key, "task": task.name, "params": task.params}


def _offer(setup: Setup) -> Json:
    """Tell the shim what to register."""
    engine = setup.engine_for({})
    return {
        "tools": [tool._asdict() for tool in engine.tools],
        "guidance": engine.guidance.strip(),
        "commands": COMMANDS,
        "guarded": PLACEHOLDER_START if engine.tools else "",
        "shortens": engine.strategy == "auto",
        "compacts": engine.strategy in ("summary", "reset"),
    }
