"""Runs the coding agents that `.ci/run` installed, cut off from the network and from this machine.

Each gets an empty environment, a throwaway home and a fake key. Where the tests run as root, it
also gets a network with only loopback, and the machine's own settings for agents are hidden.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from ctxfold.scripted import Reply, ToolCall

PROGRAMS = Path(__file__).parent.parent / "proxy/agents/node_modules/.bin"
KEY = "fake-key-for-loopback-tests"
MACHINE_SETTINGS = [f"/etc/{name}" for name in ("claude-code", "codex", "opencode")]
CLONE_NEWNET = 0x40000000


@contextmanager
def only_loopback():
    """Move this thread, and what it starts, to a new network. Yield whether that was allowed."""
    libc = ctypes.CDLL(None)
    if sys.platform != "linux":
        yield False
        return
    with Path("/proc/thread-self/ns/net").open() as original:
        if libc.unshare(CLONE_NEWNET):
            yield False
            return
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield True
        finally:
            libc.setns(original.fileno(), CLONE_NEWNET)


class RealAgent:
    """Its own settings point it at `url`, as a user's would point it at their gateway."""

    name = prefix = ""
    manual = ()
    """Flags that have the agent ask before any call that is not allowed."""

    def __init__(self, home, url, isolated):
        if not (PROGRAMS / self.name).exists():
            pytest.skip("the agents are not installed: run `npm install` in tests/proxy/agents")
        self.home, self.work, self.url, self.hider = home, home / "work", url, []
        if present := list(filter(os.path.exists, MACHINE_SETTINGS)):
            if not isolated:
                pytest.skip(f"{present[0]} would apply to the agent, and only root can hide it")
            mounts = "".join(f"mount -t tmpfs none {folder} && " for folder in present)
            self.hider = ["unshare", "--mount", "sh", "-c", mounts + 'exec "$@"', "sh"]
        self.work.mkdir(parents=True)
        (home / "tmp").mkdir()
        self.store = home / ".local/share/ctxfold/agents.db"
        self.environment = {
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),
            "PATH": f"{PROGRAMS}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TERM": "dumb",
            "DO_NOT_TRACK": "1",
            "CTXFOLD_STORE": str(self.store),
        }
        self.set_up()

    def write(self, path, content):
        (file := self.home / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))

    def command(self, arguments, wrap=()):
        wrapper = [] if wrap is None else [sys.executable, "-m", "ctxfold", "wrap", *wrap]
        return [*self.hider, *wrapper, self.name, *arguments]

    def run(self, prompt, mode="new", *, wrap=(), flags=()):
        """`mode` is new, resume or fork. `wrap` has the options of `wrap`, or is None for none."""
        self.process = subprocess.Popen(
            self.command(self.arguments(prompt, mode, flags), wrap),
            env=self.environment,
            cwd=self.work,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        try:
            output = self.process.communicate(timeout=600)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        assert self.process.returncode == 0, output[-2_000:]
        return output

    def lookup(self, tool, **arguments):
        return ToolCall(self.prefix + tool, arguments)

    def is_summary(self, request):
        return not request.body.get("tools") and "summar" in (request.system + request.text).lower()

    def is_side(self, request):
        return not request.body.get("tools")

    def is_subagent(self, request):
        return False


class ClaudeCode(RealAgent):
    name, prefix = "claude", "mcp__ctxfold__"
    manual = ("--permission-mode", "default")

    def set_up(self):
        self.environment |= dict.fromkeys(
            (
                "DISABLE_TELEMETRY",
                "DISABLE_AUTOUPDATER",
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            ),
            "1",
        )
        self.environment |= {"ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"}
        permissions = {"allow": ["Bash(cat *)"]}
        settings = {"env": {"ANTHROPIC_BASE_URL": self.url}, "permissions": permissions}
        self.write(".claude/settings.json", settings)

    def small_window(self):
        """Return the window of the agent's model, made small where that is easy, and flags."""
        return 200_000, ["--model", "claude-sonnet-4-5"]

    def skip_introduction(self):
        state = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY[-20:]]}}
        state["projects"] = {str(self.work): {"hasTrustDialogAccepted": True}}
        self.write(".claude.json", state)

    def arguments(self, prompt, mode, flags):
        modes = {"new": [], "resume": ["--continue"], "fork": ["--continue", "--fork-session"]}
        return [prompt, "-p", *self.manual, *modes[mode], *flags]

    def shell(self, command):
        return ToolCall("Bash", {"command": command})

    def delegate(self, task):
        arguments = {"description": "Help", "prompt": task, "subagent_type": "general-purpose"}
        yield ToolCall("Agent", arguments | {"run_in_background": False})

    def is_summary(self, request):
        return request.headers["x-claude-code-request-class"] == "compaction"

    def is_side(self, request):
        return request.headers["x-claude-code-request-class"] == "auxiliary"

    def is_subagent(self, request):
        return "x-claude-code-agent-id" in request.headers


class Codex(RealAgent):
    name = "codex"

    def set_up(self):
        self.environment["CODEX_API_KEY"] = KEY
        self.config = (
            f'openai_base_url = "{self.url}/v1"\nsandbox_mode = "danger-full-access"\n'
            "check_for_update_on_startup = false\n"
            "analytics.enabled = false\nfeedback.enabled = false\n"
        )
        self.write(".codex/config.toml", self.config)

    def small_window(self):
        return 272_000, []

    def skip_introduction(self):
        config = self.config.replace("danger-full-access", "read-only")
        self.write(".codex/config.toml", f'{config}projects."{self.work}".trust_level = "trusted"')
        self.write(".codex/auth.json", {"auth_mode": "apikey", "OPENAI_API_KEY": KEY})

    def arguments(self, prompt, mode, flags):
        modes = {"new": [], "resume": ["resume", "--last"], "fork": ["fork", self.last_thread()]}
        return ["exec", "--skip-git-repo-check", *flags, *modes[mode], prompt]

    def last_thread(self):
        logs = sorted(self.home.glob(".codex/sessions/**/*.jsonl"))
        return logs[0].stem[-36:] if logs else ""

    def shell(self, command):
        program = f"text(await tools.exec_command({json.dumps({'cmd': command, 'login': False})}))"
        return ToolCall("exec", namespace="functions", custom_input=program)

    def lookup(self, tool, **arguments):
        return ToolCall(tool, arguments, namespace="mcp__ctxfold")

    def delegate(self, task, fork_turns="none"):
        arguments = {"task_name": "helper", "message": task, "fork_turns": fork_turns}
        yield ToolCall("spawn_agent", arguments, namespace="collaboration")
        yield ToolCall("wait_agent", {"timeout_ms": 300_000}, namespace="collaboration")

    def _kind(self, request):
        return json.loads(request.headers["x-codex-turn-metadata"])["request_kind"]

    def is_summary(self, request):
        return self._kind(request) == "compaction"

    def is_side(self, request):
        return self._kind(request) != "turn"

    def is_subagent(self, request):
        return "x-openai-subagent" in request.headers


class Opencode(RealAgent):
    name, prefix = "opencode", "ctxfold_"

    def set_up(self):
        features = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
        self.environment |= {f"OPENCODE_DISABLE_{feature}": "1" for feature in features}
        self.environment["npm_config_offline"] = "true"
        options = {"baseURL": f"{self.url}/v1", "apiKey": KEY}
        config = {"model": "anthropic/claude-sonnet-4-5", "share": "disabled", "snapshot": False}
        config["provider"] = {"anthropic": {"options": options}}
        self.write(".config/opencode/opencode.json", config)

    def small_window(self):
        models = {"claude-sonnet-4-5": {"limit": {"context": 80_000, "output": 8_000}}}
        self.write("work/opencode.json", {"provider": {"anthropic": {"models": models}}})
        return 80_000, []

    def arguments(self, prompt, mode, flags):
        modes = {"new": [], "resume": ["--continue"], "fork": ["--continue", "--fork"]}
        return ["run", *modes[mode], *flags, prompt]

    def shell(self, command):
        return ToolCall("bash", {"command": command, "description": "Read"})

    def delegate(self, task):
        yield ToolCall("task", {"description": "Help", "prompt": task, "subagent_type": "general"})

    def is_summary(self, request):
        return super().is_summary(request) and "title generator" not in request.system

    def is_subagent(self, request):
        return "x-parent-session-id" in request.headers


class Pi(RealAgent):
    """It speaks OpenAI's chat API here, to a model that ctxfold does not know."""

    name, prefix = "pi", "ctxfold_"

    def set_up(self, window=200_000):
        self.environment |= {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"}
        provider = {"baseUrl": f"{self.url}/v1", "api": "openai-completions", "apiKey": KEY}
        provider["models"] = [{"id": "house-model", "contextWindow": window}]
        self.write(".pi/agent/models.json", {"providers": {"house": provider}})

    def small_window(self):
        self.set_up(60_000)
        return 60_000, []

    def arguments(self, prompt, mode, flags):
        logs = sorted(self.home.glob(".pi/agent/sessions/*/*.jsonl"))
        modes = {"new": [], "resume": ["--continue"], "fork": ["--fork", *map(str, logs[:1])]}
        return ["--model", "house/house-model", *modes[mode], *flags, "-p", prompt]

    def shell(self, command):
        return ToolCall("bash", {"command": command})


class Director:
    """A model's script, written as generators that yield replies and are sent each request."""

    def __init__(self):
        self.agent = self.main = self.subagent = None
        self.summaries = []

    def play(self, main, subagent=None):
        self.main, self.subagent = main, subagent
        for part in filter(None, (main, subagent)):
            next(part)

    def __call__(self, request):
        if self.agent.is_summary(request):
            self.summaries.append(request)
            return Reply(text="<summary>Many parts were read.</summary>")
        if self.agent.is_side(request):
            return Reply(text="Parts")
        part = self.subagent if self.agent.is_subagent(request) else self.main
        try:
            outcome = part.send(request)
        except StopIteration:
            outcome = Reply(text="Done.")
        if isinstance(outcome, ToolCall):
            return Reply(thinking="Next.", calls=[outcome])
        return Reply(text=outcome) if isinstance(outcome, str) else outcome
