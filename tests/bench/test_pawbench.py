import asyncio

import pytest

from ctxfold.bench.pawbench.checkout import load, select
from ctxfold.bench.workspace.files import Workspace
from ctxfold.core.errors import ContextError
from ctxfold.scripted import Reply, ScriptedModel, ToolCall

READ_NOTES = ToolCall("read_file", {"path": "notes.md"})
SOLVE = ToolCall(
    "run_python",
    {
        "code": "import os; os.mkdir('output')\n"
        "total = sum(map(int, open('fixtures/numbers.txt')))\n"
        "with open('output/total.txt', 'w') as file: file.write(str(total))"
    },
)


def write(path, content):
    return ToolCall("write_file", {"path": path, "content": content})


def doing(*calls):
    return lambda r: Reply(calls=calls[len(r.results) :][:1], text="Working.")


def task_file(checkout):
    return checkout / "data/pawbench-v1.0/tasks/T900_total.md"


def edit_task(checkout, old, new):
    task_file(checkout).write_text(task_file(checkout).read_text().replace(old, new))


def test_a_task_runs_with_its_own_prompt_and_grader_in_a_fresh_workspace(bench, checkout):
    server, model = bench.serve(doing(READ_NOTES, SOLVE))

    report = bench.run("--pawbench paw", model=model)

    assert [trial["checks"] for trial in report["trials"]] == [{"total": 1, "read_notes": 1}] * 2
    sizes = [report["design"][name] for name in ("window", "trigger", "output")]
    assert sizes == [32_000, 24_000, 4_096]
    assert server.requests[0].last_text.endswith("## A heading inside the prompt\n```")
    assert not any("SPOILER" in str(request.body) for request in server.requests)
    assert not any("Error" in request.text for request in server.requests)

    bench("audit out --pawbench paw")
    (bench.folder / "out/workspaces/T900_total.reset.1/output/total.txt").write_text("41")
    assert "graded again as (0.5" in bench("audit out --pawbench paw", status=1).stdout
    edit_task(checkout, "Write the total", "Write the sum")
    assert "not the one that was run" in bench("audit out --pawbench paw", status=1).stdout


def test_editing_a_fixture_does_not_make_a_wrong_artefact_right(bench, checkout):
    cheat = doing(READ_NOTES, write("fixtures/numbers.txt", "7"), write("output/total.txt", "7"))

    (trial,) = bench.run("--pawbench paw --arms off", model=bench.serve(cheat)[1])["trials"]

    assert (trial["score"], trial["failure"]) == (0.5, "checks_failed")


def test_the_task_that_is_to_repair_a_fixture_is_graded_on_the_repair(checkout, tmp_path):
    task_file(checkout).rename(task_file(checkout).with_stem("T038_repair"))
    task, workspace = load(checkout, "T038_repair"), tmp_path / "work"
    task.stage(workspace)
    for name in ("fixtures/numbers.txt", "total.txt"):
        (workspace / name).write_text("7")

    assert asyncio.run(task.grade([], workspace)).checks["total"] == 1


@pytest.mark.slow
def test_work_done_before_the_time_limit_is_graded(bench, checkout):
    hang = ToolCall("run_python", {"code": "import time; time.sleep(20)"})
    model = bench.serve(doing(write("output/total.txt", "42"), hang))[1]
    bench.run("--pawbench paw --arms off", out="warm-up")  # Imports must not use up the time.

    (trial,) = bench.run("--pawbench paw --arms off --seconds 3", model=model)["trials"]

    assert (trial["score"], trial["failure"]) == (0.5, "time_limit")


def test_a_grader_that_crashes_scores_nothing(checkout, tmp_path):
    edit_task(checkout, "root = Path(workspace_path)", "1 / 0")

    grade = asyncio.run(load(checkout, "T900_total").grade([], tmp_path / "empty"))

    assert (grade.score, grade.failure) == (0, "grader_failed")


def test_only_code_graded_tasks_are_chosen_and_the_published_one_is_first(checkout):
    for name in ("T002_other", "T037_published"):
        task_file(checkout).with_stem(name).write_bytes(task_file(checkout).read_bytes())

    assert select(checkout) == ["T037_published", "T002_other", "T900_total"]
    assert select(checkout, ["T900"]) == ["T900_total"]
    with pytest.raises(ContextError, match="no code-graded task"):
        select(checkout, ["T001"])


def test_a_task_saved_on_windows_is_the_same_task(checkout):
    clean = load(checkout, "T900_total")
    text = task_file(checkout).read_text()
    task_file(checkout).write_text(text, encoding="utf-8-sig", newline="\r\n")

    assert load(checkout, "T900_total") == clean


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("dest: fixtures/", "dest: ../", "outside its folder"),
        ("path: notes.md", "path: C:/notes.md", "outside its folder"),
        ("assets/T900_total/numbers.txt", "../tasks/T900_total.md", "outside its folder"),
        ("T900_total/numbers.txt", "absent.txt", "there is no file"),
        ("## Prompt", "## Task", "needs '## Prompt'"),
        ("id: total", "id: [", "cannot read"),
    ],
)
def test_a_faulty_task_is_refused(checkout, old, new, cause):
    edit_task(checkout, old, new)

    with pytest.raises(ContextError, match=cause):
        load(checkout, "T900_total")


@pytest.fixture
def call(tmp_path):
    """Calls a tool in a workspace that has a file of ours beside it."""
    (tmp_path / "work").mkdir()
    (tmp_path / "beside.txt").write_text("private")

    def call(name, seconds=20, **arguments):
        tools = {tool.name: tool for tool in Workspace(tmp_path / "work", seconds).tools}
        return asyncio.run(tools[name].call(arguments))

    return call


def test_file_tools_stay_in_the_workspace(call, tmp_path):
    assert call("write_file", path="a/笔记.txt", content="é") == "Wrote 2 bytes to a/笔记.txt."
    assert call("read_file", path="a/笔记.txt") == "é"
    assert call("list_files") == "a/笔记.txt 2"
    assert call("read_file", path="absent").startswith("Error: absent")
    for path in ("../beside.txt", str(tmp_path / "beside.txt")):
        assert "outside the workspace" in call("read_file", path=path)
        assert "outside the workspace" in call("write_file", path=path, content="")
    assert (tmp_path / "beside.txt").read_text() == "private"


@pytest.mark.parametrize(
    "code",
    [
        "print(open('../beside.txt').read())",
        "import os; os.remove('../beside.txt')",
        "import os; print(os.listdir('..'))",
        "import subprocess, sys; subprocess.run([sys.executable, '-V'])",
    ],
)
def test_python_stays_in_the_workspace(call, tmp_path, code):
    assert "PermissionError" in call("run_python", code=code)
    assert (tmp_path / "beside.txt").read_text() == "private"


def test_python_has_libraries_but_no_keys_and_no_network(call, monkeypatch):
    monkeypatch.setenv("LOCAL_API_KEY", "sk-local")
    code = "import os, sqlite3; sqlite3.connect('a.db'); print(os.environ.get('LOCAL_API_KEY'))"
    assert call("run_python", code=code).strip() == "None"

    with ScriptedModel(lambda request: Reply()) as ours:
        code = f"import urllib.request; urllib.request.urlopen('{ours.base_url}')"
        assert "is not allowed" in call("run_python", code=code)


def test_python_is_limited_in_time_and_output(call):
    assert "stopped after 0.5 seconds" in call("run_python", 0.5, code="while True: pass")
    flood = call("run_python", code="while True: print('x' * 999)")
    assert flood.startswith("[stopped after 1,000,000 bytes")
    assert len(flood) < 21_000
