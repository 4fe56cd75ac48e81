"""Each example runs as it stands, against the scripted model."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from hosts.drivers import FRAMEWORKS
from hosts.scripts import Plan, answer, call

from ctxfold.scripted import ScriptedModel

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
MODULES = ("bisect", "colorsys", "fnmatch", "getopt", "glob", "graphlib", "queue", "sched", "shlex")

TWO_MISTAKES = """
from ctxfold.hosts.langchain import ContextMiddleware
from ctxfold import settings

ContextMiddleware("a.db", config=settings.Settings(fold=settings.Fold(caution=2)))
ContextMiddleware("a.db", config=settings.Settings(fold=settings.Fold(cuation=2)))
ContextMiddleware("a.db", strategy="best")
"""


@pytest.mark.slow
@pytest.mark.parametrize("framework", [*FRAMEWORKS, "litellm"])
def test_the_example_runs_and_shows_what_was_hidden(framework, tmp_path, monkeypatch, capsys):
    plan = Plan(*(call("read_module", name=name) for name in MODULES), answer("It is bisect."))
    with ScriptedModel(plan, window=16_000) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.base_url)
        monkeypatch.chdir(tmp_path)
        runpy.run_path(str(EXAMPLES / f"{framework}_agent.py"))

    *changes, last = capsys.readouterr().out.splitlines()
    assert last == "It is bisect."
    assert any("went from" in line for line in changes)
    assert all(request.status == 200 for request in model.requests)
    assert all(request.cached_tokens for request in model.requests[2:4])


@pytest.mark.slow
def test_the_documented_code_passes_mypy(tmp_path):
    for page in ("langchain", "pydantic-ai", "openai-agents"):
        text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
        blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
        (tmp_path / f"{page.replace('-', '_')}_page.py").write_text("\n".join(blocks), "utf-8")
    (tmp_path / "wrong.py").write_text(TWO_MISTAKES)
    command = [sys.executable, "-m", "mypy", "--no-error-summary", tmp_path, EXAMPLES]

    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout

    assert re.findall(r"wrong.py:(\d+): error", report) == ["6", "7"]
    assert [line for line in report.splitlines() if "wrong.py" not in line] == []
