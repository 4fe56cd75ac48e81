"""Each example runs as it stands, against the scripted model."""

import runpy
from pathlib import Path

import pytest
from hosts.drivers import FRAMEWORKS
from hosts.scripts import Plan, answer, call

from ctxfold.scripted import ScriptedModel

EXAMPLES = Path(__file__).parents[2] / "examples"
MODULES = ("bisect", "colorsys", "fnmatch", "getopt", "glob", "graphlib", "queue", "sched", "shlex")


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_example_runs_and_shows_what_was_hidden(framework, tmp_path, monkeypatch, capsys):
    plan = Plan(*(call("read_module", name=name) for name in MODULES), answer("It is bisect."))
    with ScriptedModel(plan, window=16_000) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
        monkeypatch.chdir(tmp_path)
        runpy.run_path(str(EXAMPLES / f"{framework}_agent.py"))

    *changes, last = capsys.readouterr().out.splitlines()
    assert last == "It is bisect."
    assert any("went from" in line for line in changes)
    assert all(request.status == 200 for request in model.requests)
