"""A small form of `benchmarks/servers.py`."""

import pytest
from hosts.fleet import run_fleet

pytestmark = pytest.mark.slow


def test_a_killed_worker_and_a_crashed_server_lose_and_cross_nothing(postgres_server, tmp_path):
    findings = run_fleet(postgres_server, tmp_path, ["pydantic_ai"], conversations=12)

    assert (findings.lost, findings.crossed, findings.refused) == ([], [], 0)
    assert len(findings.edited) == 12
    assert findings.repeated_turns > 0
