"""`ctxfold wrap` around the real agents. Only the model is scripted, so this proves protocol."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import time

import psutil
import pytest
from support.coding_runs import source_lines
from support.proxy import eventually, refusing_writes, running_proxy
from support.real_agents import KEY, ClaudeCode, Codex, Director, Opencode, Pi, only_loopback

from ctxfold.scripted import ScriptedModel
from ctxfold.store import open_database

pytestmark = pytest.mark.slow

ALL = [ClaudeCode, Codex, Opencode, Pi]
FACT = "the lighthouse keeper prefers {} tea when it rains"


class Stage:
    def __init__(self, agent, model, director):
        self.agent, self.model, self.director = agent, model, director
        self.cut_next_stream = False

    def part(self, number, lines=40, tea=None):
        """Return a call that reads a new file, which may hide a fact."""
        text = source_lines(number, lines)
        text[lines // 2] = f"    # {FACT.format(tea)}" if tea else text[lines // 2]
        (self.agent.work / f"part_{number}.py").write_text("\n".join(text) + "\n")
        return self.agent.shell(f"cat part_{number}.py")

    def read(self, numbers, lines=40):
        for number in numbers:
            request = yield self.part(number, lines)
            assert source_lines(number, lines)[-1].strip() in request.last_text
        return request

    def read_until_hidden(self, tea, first=1):
        """When a fold pays depends on the model's prices, so no test counts on a certain step."""
        for number in range(first, 300):
            request = yield from self.read([number], lines=25)
            if tea not in request.text:
                return request
        pytest.fail("Nothing was folded.")

    def find(self, tea):
        """Search for the fact, recall it, and return its ref."""
        request = yield self.agent.lookup("search_history", query="lighthouse keeper")
        ref = re.search(r"\bm\d{4}\b", request.last_text)
        assert ref, request.last_text
        yield from self.recall(ref[0], tea)
        return ref[0]

    def recall(self, ref, tea):
        request = yield self.agent.lookup("recall", ref=ref)
        assert FACT.format(tea) in request.last_text

    def run(self, main, mode="new", subagent=None, prompt="Read the parts.", **options):
        """Play `main` to its end, and return what the agent and ctxfold printed."""
        self.director.play(main, subagent)
        output = self.agent.run(prompt, mode, **options)
        assert main.gi_frame is None, output
        return output


@pytest.fixture
def stage(request, tmp_path):
    def cut(request, event):
        if stage.cut_next_stream and event == 2:
            stage.cut_next_stream = False
            raise ConnectionError

    director = Director()
    with only_loopback() as isolated, ScriptedModel(director, before_event=cut) as model:
        director.agent = request.param(tmp_path / "home", model.base_url, isolated)
        stage = Stage(director.agent, model, director)
        yield stage


def first_note(request):
    return next(turn.text for turn in request.turns if turn.text.startswith("[ctxfold"))


def on(*agents):
    return pytest.mark.parametrize("stage", agents, indirect=True, ids=lambda agent: agent.name)


@on(*ALL)
def test_a_hundred_steps_are_folded_and_go_on_in_a_resume_and_a_fork(stage):
    seen = {}

    def first():
        yield
        yield stage.part(0, tea="oolong")
        yield from stage.read(range(1, 100))
        seen["folded"] = yield from stage.read_until_hidden("oolong", first=100)
        seen["ref"] = yield from stage.find("oolong")

    def later(name):
        seen[name] = yield
        yield from stage.recall(seen["ref"], "oolong")

    def alone():
        seen["alone"] = yield

    output = stage.run(first())
    last = stage.model.requests[-1]
    stage.run(later("resumed"), "resume")
    stage.run(later("forked"), "fork")
    stage.run(alone(), "resume", wrap=None)

    assert "answered 2 lookups" in output and "than without ctxfold" in output
    assert "ctxfold: Sent the agent's own" not in output
    assert {request.status for request in stage.model.requests} == {200}
    assert seen["folded"].prompt_tokens < seen["alone"].prompt_tokens * 0.8
    assert source_lines(50)[20].strip() in seen["alone"].text
    assert seen["resumed"].cached_tokens > 0
    for request in (seen["resumed"], seen["forked"]):
        assert source_lines(50)[20].strip() not in request.text
        assert first_note(request) == first_note(last)
    assert not any(KEY.encode() in file.read_bytes() for file in stage.agent.store.parent.iterdir())


@on(ClaudeCode, Codex, Opencode)
def test_a_subagent_has_its_own_history_and_its_report_stays(stage):
    report = "The gearbox wants oil on Tuesdays, " + "and nothing else. " * 60

    def helper():
        yield
        yield stage.part(100, tea="jasmine")
        yield from stage.read(range(101, 104))
        yield from stage.find("jasmine")
        yield report

    def main():
        yield
        yield stage.part(0, tea="oolong")
        yield from stage.agent.delegate("Read other parts.")
        request = yield from stage.read_until_hidden("oolong")
        assert report.strip() in json.dumps(request.messages)
        yield from stage.find("oolong")

    assert "answered 4 lookups" in stage.run(main(), subagent=helper())
    database = open_database(stage.agent.store)
    assert len(database.sessions()) == 2
    database.close()


@on(Codex)
def test_a_forked_subagent_inherits_the_folds(stage):
    def helper():
        request = yield
        assert "[ctxfold" in request.text and "oolong" not in request.text
        yield from stage.find("oolong")

    def main():
        yield
        yield stage.part(0, tea="oolong")
        yield from stage.read_until_hidden("oolong")
        yield from stage.agent.delegate("Find the tea.", fork_turns="all")
        yield from stage.find("oolong")

    assert "answered 4 lookups" in stage.run(main(), subagent=helper())


@on(*ALL)
def test_the_agent_compacts_before_its_history_outgrows_the_window_and_refs_survive(stage):
    stage.model.window, flags = stage.agent.small_window()
    seen = {"steps": 0}

    def start():
        yield
        yield stage.part(0, tea="oolong")
        seen["ref"] = yield from stage.find("oolong")

    def grow():
        yield
        for _ in range(2 if isinstance(stage.agent, Pi) else 70):  # pi compacts between prompts
            seen["steps"] += 1
            yield stage.part(seen["steps"], lines=300)
            if stage.director.summaries:
                break

    def after():
        request = yield
        assert "oolong" not in request.text
        yield from stage.recall(seen["ref"], "oolong")

    stage.run(start(), flags=flags)
    while not stage.director.summaries:
        stage.run(grow(), "resume", flags=flags)
        assert seen["steps"] * len("\n".join(source_lines(0, 300))) / 4 < stage.model.window
    stage.run(after(), "resume", flags=flags)
    stage.run((None for _ in range(1)), "resume", flags=flags, wrap=None)

    assert {request.status for request in stage.model.requests} == {200}


@on(*ALL)
def test_a_run_survives_a_cut_stream_an_overflow_and_a_broken_engine(stage):
    def kill_worker():
        children = psutil.Process(stage.agent.process.pid).children()
        (worker,) = [child for child in children if "proxy.worker" in " ".join(child.cmdline())]
        worker.send_signal(signal.SIGKILL)

    def main():
        yield
        yield stage.part(0, tea="oolong")
        yield from stage.read(range(1, 12), lines=200)
        stage.cut_next_stream = True
        request = yield stage.part(30)
        assert not stage.cut_next_stream
        stage.model.window = request.prompt_tokens
        request = yield from stage.read([31], lines=80)
        stage.model.window = None
        assert "oolong" not in request.text and not stage.director.summaries
        with refusing_writes(stage.agent.store):
            request = yield stage.part(32)
        assert "oolong" in request.text
        kill_worker()
        while "oolong" in request.text:
            time.sleep(1)
            request = yield stage.part(0, lines=2)
        yield from stage.find("oolong")

    output = stage.run(main())

    assert "Sent the agent's own request, as ctxfold failed: The store" in output
    assert any(request.status == 400 for request in stage.model.requests)


@on(ClaudeCode, Pi)
def test_shadow_mode_leaves_the_requests_as_the_agent_makes_them(stage):
    def main():
        seen.append((yield))

    seen = []
    stage.run(main(), wrap=None)
    output = stage.run(main(), wrap=["--shadow", "--upstream", stage.model.base_url])

    assert "Followed 1 of 1 model request in shadow mode" in output
    assert seen[0].body["tools"] == seen[1].body["tools"]
    assert len(seen[0].messages) == len(seen[1].messages)


@on(ClaudeCode)
def test_the_users_own_mcp_servers_stay(stage, tmp_path):
    def main():
        request = yield
        assert {"mcp__mine__recall", "mcp__ctxfold__recall"} <= set(request.tool_names)

    with running_proxy(tmp_path / "other.db", stage.model.base_url) as other:
        servers = {"mine": {"type": "http", "url": f"{other.url}/mcp", "alwaysLoad": True}}
        stage.run(main(), flags=["--mcp-config", json.dumps({"mcpServers": servers})])


@on(ClaudeCode, Codex)
def test_in_a_terminal_the_tools_need_no_approval_and_the_saving_comes_last(stage, tmp_path):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    agent = stage.agent

    def tmux(*arguments):
        command = ["tmux", "-S", tmp_path / "tmux", "-f", "/dev/null", *arguments]
        options = {"env": agent.environment, "cwd": agent.work, "text": True}
        return subprocess.run(command, capture_output=True, **options).stdout

    def wait_for(text):
        try:
            eventually(lambda: text in tmux("capture-pane", "-p", "-J"))
        except AssertionError:
            pytest.fail(f"No {text!r} in:\n{tmux('capture-pane', '-p', '-J')}")

    def enter(text):
        tmux("send-keys", "-l", text)
        wait_for(text)
        time.sleep(0.5)  # Enter right after other keys would count as part of a paste
        tmux("send-keys", "Enter")

    def main():
        request = yield
        # Interactive Claude Code does not wait for the server, and loads its tools once it is up.
        while "search_history" not in json.dumps(request.body):
            time.sleep(1)
            request = yield stage.part(0, lines=2)
        yield from stage.find("oolong")
        yield "It is oolong, then."

    agent.skip_introduction()
    stage.director.play(main())
    line = shlex.join(agent.command([*agent.manual, f"Note that {FACT.format('oolong')}."]))
    tmux("new-session", "-d", "-x", "160", "-y", "50", f'{line}; echo "status $?"; read')
    try:
        wait_for("It is oolong, then.")
        enter("/exit")
        wait_for("status 0")
        wait_for("ctxfold: Managed")
    finally:
        tmux("kill-server")
