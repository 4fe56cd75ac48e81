"""Drives the real dsh with a scripted model. Every log is resumed without the plugin at the end."""

import json
import random
import re
import shutil
import subprocess
import sys
from collections import deque
from contextlib import contextmanager
from http.cookiejar import CookieJar
from os import environ, pathsep
from pathlib import Path
from time import monotonic, sleep
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener
from urllib.request import Request as HttpRequest
from uuid import uuid4

import pytest
import zstandard

from ctxfold.hosts.dsh import launch
from ctxfold.hosts.dsh.logs import find_logs, read_log
from ctxfold.hosts.dsh.mirror import Mirror
from ctxfold.hosts.dsh.setup import read_setup
from ctxfold.scripted import Reply, ScriptedModel, ToolCall

PROBE = Path(__file__).parent.parent / "hosts" / "dsh" / "probe.mjs"
NPM_PROGRAMS = PROBE.parent / "npm" / "node_modules" / ".bin"
PAGE_FIX = {"insert": [{"id": "picker", "name": str(PROBE.with_name("directory_picker.mjs"))}]}
NO_SKILLS = {"id": "tool-skill", "disabled": True}
"""On Windows the host ships a skill, whose listing would shift every ref by one."""
EARLY_NATIVE = {
    "id": "compaction-basic",
    "config": {
        "thresholdRatio": 0.4,
        "headroomTokens": 1000,
        "retainTokens": 500,
        "maxTokens": 1000,
    },
}
"""By default the host leaves 65,536 tokens free, so it never acts early in a small window."""
OLD_SWITCH = '- &ctxfold {"id": "compaction-basic", "disabled": true}\n'
"""What version 0.1.0 added to the patch file for `summary` and `reset`."""
WORDS = "alpha brook cedar delta ember fjord grove haven inlet jetty knoll ledge".split()


def noise(seed, lines=150):
    rng = random.Random(seed)
    return "\n".join(" ".join(rng.choices(WORDS, k=9)) for _ in range(lines))


def call(name, **arguments):
    return Reply(calls=[ToolCall(name, arguments)])


def offered_range(text):
    return json.loads(re.findall(r'\{"startRef"[^}]*\}', text)[-1])


def compress_offered(summary="SUMMARY of the early work", topic="early work"):
    """Two replies: one lists the context, and the next compresses the range that it offers."""

    def compress(request):
        content = [{**offered_range(request.last_text), "summary": summary}]
        return call("compress", topic=topic, content=content)

    return [call("dcp_context"), compress]


def rewrite_log(path, rows):
    path.parent.mkdir(exist_ok=True)
    lines = (json.dumps(row).encode() + b"\n" for row in rows)
    if path.suffix == ".zstd":
        lines = map(zstandard.ZstdCompressor(write_checksum=True).compress, lines)
    path.write_bytes(b"".join(lines))


def is_native_summary_request(request):
    return "compaction engine" in request.last_text


def is_summary_request(request):
    return "replaced by your summary" in request.last_text or is_native_summary_request(request)


class Dsh:
    """Replies are taken from `queue`; each is a `Reply` or makes one from the request."""

    def __init__(self, folder):
        self.home, self.workspace = folder / "home", folder / "work"
        self.outputs, self.probe_log = folder / "outputs", folder / "probe.jsonl"
        self.outputs.mkdir(parents=True)
        self.workspace.mkdir()
        self.queue = deque()
        self.summarise = lambda request: Reply(text="A SUMMARY by the model.")
        self.model = ScriptedModel(self._answer)
        self.stderr = ""
        self.profile = "sdk"
        self.programs = [Path(sys.executable).parent]
        """The folders on PATH for `run` and `web`. No program of this machine's is among them."""

    @property
    def environment(self):
        kept = {name: environ[name] for name in ("SYSTEMROOT", "PYTHONPATH") if name in environ}
        own = {"HOME": str(self.home.parent), "PATH": pathsep.join(map(str, self.programs))}
        return kept | own | launch.isolated_environment(self.home, self.model.base_url)

    def run(self, *command, **variables):
        output = {"capture_output": True, "encoding": "utf-8", "errors": "replace", "input": ""}
        environment = self.environment | variables
        return subprocess.run(command, env=environment, cwd=self.workspace, timeout=600, **output)

    def ctxfold(self, *arguments, **variables):
        return self.run(sys.executable, "-m", "ctxfold", *arguments, **variables)

    def use_npm_programs(self):
        if not (NPM_PROGRAMS / "dsh").exists():
            pytest.skip(f"install the programs that {NPM_PROGRAMS.parents[1]}/package.json names")
        # pnpm's launchers are shell scripts that need these.
        tools = self.home.parent / "bin"
        tools.mkdir()
        for name in ("sh", "sed", "dirname", "uname"):
            (tools / name).symlink_to(shutil.which(name))
        self.programs += [NPM_PROGRAMS, tools]

    def notices(self, level, session="s"):
        records = (e["data"] for e in self.events(session) if e["type"] == "plugin:ctxfold/notice")
        return [record["text"] for record in records if record["level"] == level]

    def _answer(self, request):
        if is_summary_request(request):
            return self.summarise(request)
        reply = self.queue.popleft() if self.queue else Reply(text="done")
        return reply(request) if callable(reply) else reply

    @property
    def last(self):
        return self.model.requests[-1]

    def emit_call(self, text, *, name="emit", failed=False, arguments=None):
        call_id = f"call_{uuid4().hex}"
        (self.outputs / f"{call_id}.json").write_text(json.dumps({"text": text, "failed": failed}))
        return ToolCall(name, {"what": call_id} if arguments is None else arguments, call_id)

    def emit(self, text, **options):
        return Reply(calls=[self.emit_call(text, **options)])

    def work(self, steps, first=0, lines=150):
        return [self.emit(noise(first + step, lines)) for step in range(steps)]

    def probe_patch(self, **options):
        config = {
            "log": str(self.probe_log),
            "outputs": str(self.outputs),
            "meter": True,
            **options,
        }
        return {"insert": [{"id": "probe", "name": str(PROBE), "config": config}]}

    def probed(self):
        lines = self.probe_log.read_text().splitlines() if self.probe_log.exists() else []
        return [json.loads(line) for line in lines]

    @contextmanager
    def host(self, plugin={}, *, probe=None, patches=(), **options):  # noqa: B006
        patches = [NO_SKILLS, self.probe_patch(**(probe or {})), *patches]
        url, options = self.model.base_url, {"profile": self.profile, **options}
        with launch.isolated(
            self.home, self.workspace, url, plugin=plugin, patches=patches, **options
        ) as host:
            try:
                yield DshSession(self, host)
            finally:
                self.stderr = "\n".join(host.client._stderr_lines)

    @contextmanager
    def web(self, plugin={}, *, window=None, patches=()):  # noqa: B006
        patch = launch.write_patches(self.home, plugin, window, [self.probe_patch(), *patches])
        command = [
            *launch.bundled_dsh(),
            "--profile",
            "web",
            "--patch",
            patch,
            "--no-open",
            "--port",
            "0",
        ]
        with subprocess.Popen(
            command, env=self.environment, cwd=self.workspace, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                url = next(
                    m[0] for line in server.stdout if (m := re.search(r"http://127\S+", line))
                )
                yield Web(self, url)
            finally:
                server.terminate()

    def log_path(self, session="s"):
        return next(path for path in find_logs(self.home) if path.parent.name == session)

    def events(self, session="s"):
        return list(read_log(self.log_path(session)))[1:]

    def mirror(self, session="s"):
        mirror = Mirror(read_setup({}))
        mirror.read(self.events(session))
        return mirror

    def verify(self):
        """The meter never drifted, no request was malformed, and our logs reload without us."""
        for figures in self.probed():
            if "measured" in figures:
                assert figures["measured"] == figures["projected"] == figures["recomputed"]
        refused = [r.outcome.message for r in self.model.requests if r.status == 400]
        assert all("context length" in message or "scripted" in message for message in refused)
        self.queue.clear()
        self.model.window = None
        logs = {path.parent.name: list(read_log(path)) for path in find_logs(self.home)}
        roots = [
            name
            for name, rows in logs.items()
            if "origin" not in rows[0] and re.search(r'"(plugin:)?ctxfold[:/]', json.dumps(rows))
        ]
        if roots:
            with self.host(None, probe={"meter": False}) as session:
                for name in roots:
                    assert (
                        session.host.resume_session(name).run("Reloaded?").final_response == "done"
                    )


class DshSession:
    def __init__(self, dsh, host, name="s"):
        self.dsh, self.host, self.name = dsh, host, name

    def named(self, name):
        return DshSession(self.dsh, self.host, name)

    def run(self, prompt, *replies):
        self.dsh.queue.extend(replies)
        return self.host.run(prompt, session_id=self.name)

    def resume(self):
        self.host.resume_session(self.name)
        return self

    def command(self, line):
        """The SDK has no commands, so `/dcp` goes as a prompt and answers in the log."""
        events = self.run(line).events
        return next(e["data"]["text"] for e in events if e["type"] == "plugin:ctxfold/output")


class Web:
    def __init__(self, dsh, url):
        self.dsh, self.url = dsh, url
        self._opener = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
        self._opener.open(url).close()

    def rpc(self, method, **arguments):
        body = {
            "type": "client-request",
            "rpcId": uuid4().hex,
            "method": method,
            "payload": {"args": arguments},
        }
        address = f"{self.url.split('?')[0].rstrip('/')}/api/{method}"
        request = HttpRequest(
            address, json.dumps(body).encode(), {"content-type": "application/json"}
        )
        with self._opener.open(request, timeout=120) as response:
            result = json.load(response)["result"]
        assert result["ok"], result
        return result.get("value")

    def create(self, session="s", **options):
        self.rpc(
            "session/create",
            request={"cwd": str(self.dsh.workspace), "sessionId": session, **options},
        )

    def send(self, prompt, *replies, session="s"):
        self.dsh.queue.extend(replies)
        content = [{"type": "text", "text": prompt}]
        request = {
            "requestId": uuid4().hex,
            "sessionId": session,
            "mode": "queue",
            "content": content,
        }
        self.rpc("session/prompt", request=request)

    def run(self, prompt, *replies, session="s"):
        before = self.turns(session)
        self.send(prompt, *replies, session=session)
        self.wait(before + 1, session)

    def turns(self, session="s"):
        try:
            return sum(event["type"] == "turn/end" for event in self.dsh.events(session))
        except StopIteration:
            return 0

    def wait(self, turns, session="s"):
        wait_until(lambda: self.turns(session) >= turns)

    def command(self, line, session="s"):
        """Return the result, or None while no plugin has a command of that name."""
        done = self.rpc("commands/execute", agentId=session, line=line, submittedAttachments=[])
        return done and done["result"]

    def fork(self, session="s", **options):
        return self.rpc("session/fork", request={"sessionId": session, **options})["sessionId"]


def wait_until(condition):
    deadline = monotonic() + 120
    while not condition():
        assert monotonic() < deadline, "gave up waiting"
        sleep(0.05)
