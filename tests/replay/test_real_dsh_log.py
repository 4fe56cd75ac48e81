"""A log that the real dsh wrote, with ctxfold at work in it."""

import pytest

from ctxfold.hosts.dsh.launch import isolated
from ctxfold.replay.readers import find_logs, read_runs
from ctxfold.scripted import Reply, ScriptedModel, ToolCall

pytest.importorskip("deepseek_harness")


def read_twice(request):
    if len(request.results) == 2:
        return Reply("Done.")
    return Reply(thinking="Look.", calls=[ToolCall("read", {"file_path": "table.txt"})])


@pytest.mark.slow
def test_a_result_that_was_shortened_on_arrival_is_replayed_whole(tmp_path):
    workspace = tmp_path / "workspace"
    workspace.mkdir()
    (workspace / "table.txt").write_text("".join(f"row {n} of a long table\n" for n in range(200)))
    with (
        ScriptedModel(read_twice) as model,
        isolated(tmp_path / "home", workspace, model.base_url, plugin={}) as host,
    ):
        host.run("Read the table twice.", session_id="s")
    whole, shortened = (result.text for result in model.requests[-1].results)

    [log] = find_logs(tmp_path / "home" / "sessions")
    [run] = read_runs(log)

    assert len(shortened) < len(whole) / 2
    assert [result.text for step in run.steps for result in step.results] == [whole, whole]
    assert (run.source, len(run.steps), run.timed) == ("dsh", 3, True)
    assert run.system
    assert "read" in [tool["name"] for tool in run.tools]
