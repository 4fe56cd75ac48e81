import json

import pytest
from click.testing import CliRunner

from ctxfold.cli import main
from ctxfold.replay.readers import Log, read_runs

AGENT_HOMES = "CLAUDE_CONFIG_DIR CODEX_HOME PI_CODING_AGENT_DIR CLINE_DIR DSH_HOME".split()


@pytest.fixture
def read(tmp_path):
    def read(data, name="log", **options):
        path = tmp_path / name
        path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
        return read_runs(Log(path), **options)

    return read


@pytest.fixture
def command(tmp_path, monkeypatch):
    """`ctxfold replay`, in a folder and with a home of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for variable in [*AGENT_HOMES, "XDG_DATA_HOME", "XDG_CONFIG_HOME"]:
        monkeypatch.delenv(variable, raising=False)
    return lambda *arguments, **options: CliRunner().invoke(main, ["replay", *arguments], **options)
