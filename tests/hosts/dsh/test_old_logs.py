"""Logs that an earlier version wrote. The sample came from the real host and version 0.1.0."""

import re
from pathlib import Path

import pytest
from support.dsh import call, noise, rewrite_log

from ctxfold.engine.recall import recall
from ctxfold.hosts.dsh.logs import read_log
from ctxfold.hosts.dsh.mirror import Mirror
from ctxfold.hosts.dsh.setup import read_setup
from ctxfold.policies.blocks import block_states

SAMPLE = Path(__file__).with_name("written_by_0.1.0.jsonl.zstd")
OUTPUTS = [noise(seed, 60) for seed in (0, 0, 1, 2, 3, 4, *range(10, 24), 40)]


def test_it_gives_the_same_surface_and_every_original():
    mirror = Mirror(read_setup({}))
    mirror.read(list(read_log(SAMPLE))[1:])

    surface = mirror.surface
    visible = "m0001 m0002 n6 m0020 b2 m0050 m0051 m0052 m0053 m0054 m0056"
    assert [unit.ref for unit in surface.units] == visible.split()
    assert block_states(surface) == {"b1": "consumed", "b2": "active"}
    results = [item for item in surface.transcript if item.answers and item.answers.name == "emit"]
    assert [recall(surface, item.ref) for item in results] == OUTPUTS
    assert (mirror.unreadable, mirror.traffic.accounts.summaries) == ([], 1)


@pytest.mark.slow
def test_the_conversation_goes_on_in_the_real_host(dsh):
    dsh.profile = "sdk-minimal"
    with dsh.host(None, probe={"meter": False}) as session:
        session.run("This makes the host's folder for the log.")
    header, *events = read_log(SAMPLE)
    path = dsh.log_path().parents[1] / "old" / dsh.log_path().name
    rewrite_log(path, [header | {"id": "old", "cwd": str(dsh.workspace)}, *events])

    with dsh.host(probe={"meter": False}) as host:
        session = host.named("old").resume()
        assert session.command("/dcp manual") == "Manual mode is on."
        session.run("Go on.", call("recall", ref="m0006"))

    assert dsh.last.results[-1].text == OUTPUTS[1]
    assert re.search(r"never touch vendor/.*A SUMMARY by the model", dsh.last.text, re.DOTALL)
