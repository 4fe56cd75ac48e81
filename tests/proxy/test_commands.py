"""`ctxfold wrap` and `ctxfold proxy` as programs. The agent here is a script that a test writes."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from support.proxy import PATIENCE, RawUpstream, eventually, post

pytestmark = pytest.mark.slow

CTXFOLD = [sys.executable, "-m", "ctxfold"]
COUNT_SIGNALS = """
import os, signal, sys, time
seen = []
for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
    signal.signal(number, lambda number, frame: seen.append(number))
print("ready", os.getpid(), flush=True)
while signal.SIGUSR1 not in seen:
    time.sleep(0.02)
sys.exit(40 + len(seen))
"""


@pytest.fixture
def home(tmp_path):
    class Home:
        environment = {  # noqa: RUF012
            "HOME": str(tmp_path),
            "TMPDIR": str(tmp_path),
            "PATH": str(tmp_path),
            "CTXFOLD_STORE": str(tmp_path / "agents.db"),
            "ANTHROPIC_BASE_URL": "http://127.0.0.1:9",
            "OPENAI_BASE_URL": "http://127.0.0.1:9",
        }

        def install(self, program):
            (tmp_path / "claude").write_text(f"#!{sys.executable}\n{program}")
            (tmp_path / "claude").chmod(0o755)

        @contextmanager
        def start(self, *arguments, launcher=(), **options):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            with subprocess.Popen(
                [*launcher, *CTXFOLD, *arguments],
                **pipes | options,
                env=self.environment,
                cwd=tmp_path,
                text=True,
                start_new_session=True,
            ) as process:
                try:
                    yield process
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)

        def run(self, *arguments, given=""):
            with self.start(*arguments) as process:
                return *process.communicate(given, timeout=PATIENCE), process.returncode

    return Home()


def test_the_agent_has_the_arguments_the_streams_and_the_exit_status(home, tmp_path):
    home.install("import sys; print(input(), sys.argv[5:], sys.argv[1:5]); sys.exit(7)")

    output, errors, status = home.run(
        "wrap", "claude", "--help", "--shadow", "a b", given="typed\n"
    )

    assert output.startswith("typed ['--help', '--shadow', 'a b']") and "http" not in output
    assert (errors, status) == ("ctxfold: No model request came through the proxy.\n", 7)
    assert not list(tmp_path.glob("ctxfold-*"))


def test_an_agent_that_a_signal_ends_ends_the_wrapper_by_the_same_signal(home):
    home.install("import os; os.kill(os.getpid(), 15)")

    assert home.run("wrap", "claude")[2] == -signal.SIGTERM


def test_signals_reach_the_agent_and_nothing_is_left_running(home):
    home.install(COUNT_SIGNALS)
    with home.start("wrap", "claude") as process:
        process.stdout.readline()
        wrapper = psutil.Process(process.pid)
        children = eventually(lambda: len(found := wrapper.children()) == 2 and found)
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGUSR1):
            process.send_signal(number)

        assert process.wait(PATIENCE) == 43
    assert not any(child.is_running() for child in children)


def test_ctrl_c_reaches_the_agent_once_and_a_stopped_agent_stops_the_wrapper(home):
    home.install(COUNT_SIGNALS)
    keyboard, terminal = pty.openpty()
    take_terminal = "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); "
    launcher = [sys.executable, "-c", take_terminal + "os.execv(sys.argv[1], sys.argv[1:])"]
    with home.start("wrap", "claude", launcher=launcher, stdin=terminal) as process:
        agent = psutil.Process(int(process.stdout.readline().split()[1]))
        os.write(keyboard, b"\x03")
        assert os.read(keyboard, 2) == b"^C"
        agent.suspend()
        eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
        process.send_signal(signal.SIGCONT)
        process.send_signal(signal.SIGUSR1)

        assert process.wait(PATIENCE) == 42
    os.close(keyboard)
    os.close(terminal)


def test_the_users_http_proxy_carries_our_requests_and_never_sees_the_secret(home):
    home.install(
        "import os, urllib.request\n"
        "print(urllib.request.urlopen(os.environ['ANTHROPIC_BASE_URL'] + '/a').read())"
    )
    with RawUpstream() as forward_proxy:
        forward_proxy.reply(b"ok")
        home.environment |= {"http_proxy": forward_proxy.url}

        assert home.run("wrap", "--upstream", "http://127.0.0.2:9", "claude")[0] == "b'ok'\n"

    assert [each.target for each in forward_proxy.received] == ["http://127.0.0.2:9/a"]


@pytest.mark.parametrize("variable", [{"CLAUDE_CODE_USE_BEDROCK": "1"}, {"CTXFOLD_MODE": "off"}])
def test_an_agent_that_is_not_to_be_wrapped_runs_as_it_is_and_the_user_is_told(home, variable):
    home.install("import os, sys; print(sys.argv[1:], os.environ['ANTHROPIC_BASE_URL'])")
    home.environment |= variable

    output, errors, status = home.run("wrap", "claude", "-p")

    assert (output, status) == ("['-p'] http://127.0.0.1:9\n", 0)
    assert "Running claude without ctxfold, as " in errors and next(iter(variable)) in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["wrap", "vim"], "AGENT must be one of claude, codex, opencode, pi"),
        (["wrap", "codex"], "codex was not found"),
        (["wrap", "--upstream", "localhost:9", "claude"], "A base URL must be"),
        (["wrap", "claude", "--settings", "{oops"], "--settings must be a JSON object"),
    ],
)
def test_bad_input_is_named_and_starts_nothing(home, arguments, message):
    home.install("print('started')")

    output, errors, status = home.run(*arguments)

    assert (output, status) == ("", 2) and message in errors


def test_the_proxy_runs_by_itself_until_it_is_told_to_end(home):
    home.environment["CTXFOLD_PROXY_SECRET"] = "s" * 32
    with (
        RawUpstream() as upstream,
        home.start("proxy", "--json", "--upstream", upstream.url) as process,
    ):
        urls = json.loads(process.stdout.readline())
        for name, path in (("anthropic", "/v1/models"), ("openai", "/models")):
            upstream.reply(b"[]")
            assert post(urls[name] + path, method="GET").body == b"[]"
        port = urls["url"].split(":")[2].split("/")[0]
        assert home.run("proxy", "--port", port)[2] == 2
        process.terminate()

        assert process.wait(PATIENCE) == 0
    assert [each.target for each in upstream.received] == ["/v1/models"] * 2
    assert urls["url"].endswith("s" * 32)


def test_the_proxy_says_how_to_point_each_agent_at_it(home):
    with home.start("proxy") as process:
        process.stdout.readline()
        process.terminate()
        lines = process.stdout.read().splitlines()

    assert [line for line in lines if line[:1].strip()] == [
        "Any client",
        "claude",
        "codex",
        "opencode",
        "pi",
    ]
    assert Path(lines[-1].split()[-1]).is_file()
