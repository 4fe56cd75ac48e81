"""Routes the shim's messages to the conversation that they are about."""

from __future__ import annotations

import json
import signal
import sys
from collections import OrderedDict
from pathlib import Path
from typing import Any

from ctxfold.core.errors import ContextError
from ctxfold.core.items import Json
from ctxfold.core.settings import Budget
from ctxfold.engine.placeholders import SIGNS
from ctxfold.hosts.dsh.commands import COMMANDS
from ctxfold.hosts.dsh.hooks import Hooks
from ctxfold.hosts.dsh.installation import mend_all
from ctxfold.hosts.dsh.setup import PluginSetup, read_setup
from ctxfold.hosts.dsh.tasks import Job

_BRIDGE_VERSION = 2  # as in bridge.mjs
_MOST_CONVERSATIONS = 64
_METHODS = "step sending failed rewritten guard arrived tool command compact".split()


def serve() -> None:
    """Answer each line of standard input with one line of JSON, until the input ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the host, which closes our input
    replies, sys.stdout = sys.stdout, sys.stderr  # a stray print must not pass for a reply
    server = ShimServer()
    for line in sys.stdin.buffer:
        # ASCII escapes carry lone surrogates and U+2028 across unharmed.
        replies.write(json.dumps(server.answer(line)) + "\n")
        replies.flush()


class ShimServer:
    def __init__(self) -> None:
        self._setup: PluginSetup | None = None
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
            return {"result": self._greet(message)}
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
        return reply if "task" in reply else reply | {"notices": hooks.driver.take_notices()}

    def _greet(self, hello: Json) -> Json:
        """Return what the shim should register, or the problem that keeps us from starting."""
        reply: Json = {"version": _BRIDGE_VERSION}
        if hello.get("home") and (paths := mend_all(Path(hello["home"]))):
            files = " and ".join(map(str, paths))
            reply["mended"] = f"removed its old switch against dsh's own compaction from {files}."
        try:
            self._setup = read_setup(hello)
            return reply | _offer(self._setup)
        except ContextError as error:
            return reply | {"problem": str(error)}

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


def _offer(setup: PluginSetup) -> Json:
    engine = setup.engine_for({})
    return {
        "tools": [tool._asdict() for tool in engine.tools],
        "guidance": engine.guidance.strip(),
        "commands": COMMANDS,
        "guarded": SIGNS if engine.tools else (),
        "shortens": engine.strategy == "auto",
        "compacts": engine.strategy in ("summary", "reset"),
        "isOff": engine.strategy == "off",
        "hasBudget": setup.settings.budget != Budget(),
    }
