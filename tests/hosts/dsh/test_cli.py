"""`ctxfold dsh install | uninstall | doctor | run`, and the demo."""

import json
import subprocess
import sys
from os import environ

import pytest
import yaml
from click.testing import CliRunner
from support.dsh import call, compress_offered, noise

from ctxfold.cli import main
from ctxfold.hosts.dsh.launch import dsh_command, isolated_environment

FILES = {
    "generated": "# Your patch layer\n# for this profile\n[]\n",
    "no final newline": "[]",
    "comment after the empty list": "[]  # nothing yet\n",
    "entries": "# keep me\n- id: tool-web  # no web\n  disabled: true\n\n# the end\n",
    "entries, no final newline": "- id: tool-web\n  disabled: true",
    "windows": "\ufeff# 注释\r\n- id: tool-web\r\n  disabled: true\r\n",
    "carriage returns": "# old\r- id: tool-web\r  disabled: true\r",
    "indented": "  - id: tool-web\n    disabled: true\n",
    "expressions": "- id: tool-web\n  disabled: !!js process.platform === 'win32'\n",
    "block scalar": "- id: a\n  config:\n    text: |\n      - id: ctxfold\n      []\n",
    "flow": '[{"id": "tool-web", "disabled": true}]\n',
    "flow, trailing comma": "[\n  {id: tool-web},  # why\n]\n",
    "document markers": "---\n- id: tool-web\n  disabled: true\n...\n",
    "empty list on the marker's line": "--- []\n",
    "other plugins": "- insert:\n    - {id: other, name: other.mjs}\n",
    "the user's own switch": "- {id: compaction-basic, disabled: true}\n",
}


@pytest.fixture
def patch(tmp_path, monkeypatch):
    monkeypatch.setenv("DSH_HOME", str(tmp_path))
    return tmp_path / "cordis.patch.yml"


def ctxfold(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def entries(patch):
    return yaml.load(patch.read_bytes(), yaml.BaseLoader)


def our_config(patch):
    inserted = (entry for item in entries(patch) for entry in item.get("insert", ()))
    return next(entry["config"] for entry in inserted if entry["id"] == "ctxfold")


@pytest.mark.parametrize("strategy", ["auto", "reset"])
@pytest.mark.parametrize("name", FILES)
def test_twice_is_once_and_uninstall_restores_every_byte(patch, name, strategy):
    patch.write_bytes(FILES[name].encode())
    before = entries(patch)

    assert ctxfold("dsh", "install", "--strategy", strategy).exit_code == 0
    once = patch.read_bytes()
    assert "Already installed" in ctxfold("dsh", "install").output

    assert patch.read_bytes() == once
    assert entries(patch)[: len(before)] == before
    assert len(entries(patch)) == len(before) + 1 + (strategy == "reset")
    assert our_config(patch) == {"python": sys.executable, "strategy": strategy}
    assert ctxfold("dsh", "uninstall").exit_code == 0
    assert patch.read_bytes() == FILES[name].encode()


def test_a_file_that_install_made_is_removed_again(patch):
    ctxfold("dsh", "install")
    assert patch.exists()
    ctxfold("dsh", "uninstall")
    assert not patch.exists()


def test_a_file_of_comments_is_left_as_one_that_dsh_can_start_on(patch):
    patch.write_text("# nothing yet\n")
    ctxfold("dsh", "install")
    ctxfold("dsh", "uninstall")
    assert patch.read_text() == "# nothing yet\n[]\n"


def test_the_users_settings_and_later_entries_outlive_a_change_of_strategy(patch):
    ctxfold("dsh", "install", "--strategy", "summary")
    mine = "        retain_recent_steps: 9  # mine\n"
    text = patch.read_text().replace("        strategy", mine + "        strategy")
    patch.write_text(text + "- id: later\n")

    ctxfold("dsh", "install", "--strategy", "dcp")

    assert mine in patch.read_text()
    assert our_config(patch)["strategy"] == "dcp"
    assert "compaction-basic" not in patch.read_text()
    ctxfold("dsh", "uninstall")
    assert entries(patch) == [{"id": "later"}]


@pytest.mark.parametrize(
    "content", [b"- id: [unclosed\n", b"id: no-list\n", "- id: é".encode("utf-16")]
)
def test_a_broken_file_is_named_and_left_alone(patch, content):
    patch.write_bytes(content)
    result = ctxfold("dsh", "install")
    assert (result.exit_code, patch.read_bytes()) == (2, content)
    assert str(patch) in result.output


def test_doctor_names_each_fault_and_its_remedy(patch):
    ctxfold("dsh", "install")
    broken = patch.read_text().replace("shim.mjs", "gone.mjs").replace("strategy:", "strategi:")
    patch.write_text(broken)

    result = ctxfold("dsh", "doctor", "--json")

    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert result.exit_code == 1
    assert [name for name, check in checks.items() if not check["ok"]] == ["shim", "settings"]
    assert checks["shim"]["remedy"] == "Run: ctxfold dsh install"
    assert checks["trial"]["ok"]


@pytest.mark.parametrize("installed", [False, True])
def test_run_does_a_task_in_the_headless_profile(dsh, installed):
    environment = environ | isolated_environment(dsh.home, dsh.model.base_url)

    def run(*command):
        output = {"capture_output": True, "encoding": "utf-8", "errors": "replace"}
        return subprocess.run(command, env=environment, cwd=dsh.workspace, check=True, **output)

    dsh.home.mkdir()
    (dsh.home / "cordis.patch.yml").write_text("- {id: session-title-llm, disabled: true}\n")
    if installed:
        run(sys.executable, "-m", "ctxfold", "dsh", "install")
        assert "shim.mjs" in run(*dsh_command(), "--profile", "headless", "--dump-config").stdout
    for number in range(8):
        (dsh.workspace / f"{number}.txt").write_text(noise(number))
    dsh.queue.extend([*(call("read", file_path=f"{n}.txt") for n in range(8)), *compress_offered()])

    finished = run(sys.executable, "-m", "ctxfold", "dsh", "run", "--", "--read $HOME 文件")

    assert finished.stdout.strip() == "done"
    assert "--read $HOME 文件" in dsh.last.text
    assert "summary b1" in dsh.last.text


def test_the_demo_compresses_recalls_and_says_that_its_model_is_scripted():
    output = ctxfold("demo").output

    for words in ("its summary replaced", "comes back exactly", "the same report", "is scripted"):
        assert words in output
