"""`ctxfold dsh install | uninstall | doctor | run`, and the demo."""

import json
import sys

import pytest
import yaml
from click.testing import CliRunner
from support.dsh import OLD_SWITCH, call, compress_offered, noise

from ctxfold.cli import main
from ctxfold.hosts.dsh.installation import install
from ctxfold.hosts.dsh.launch import bundled_dsh, write_patches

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


@pytest.mark.parametrize("name", FILES)
def test_twice_is_once_and_uninstall_restores_every_byte(patch, name):
    patch.write_bytes(FILES[name].encode())
    before = entries(patch)

    assert ctxfold("dsh", "install", "--strategy", "reset").exit_code == 0
    once = patch.read_bytes()
    assert "Already installed" in ctxfold("dsh", "install").output

    assert patch.read_bytes() == once
    assert entries(patch)[: len(before)] == before
    assert len(entries(patch)) == len(before) + 1
    assert our_config(patch) == {"python": sys.executable, "strategy": "reset"}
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


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("      config:", "      disabled: true\n      config:", "`disabled: true`"),
        ("        python:", "        enabled: false\n        python:", "`enabled: false`"),
        ('"auto"\n', '"auto"\n- {id: ctxfold, disabled: true}\n', "`disabled: true`"),
    ],
)
def test_installing_over_a_disabled_entry_says_so(patch, old, new, cause):
    ctxfold("dsh", "install")
    patch.write_text(patch.read_text().replace(old, new))

    assert f"disabled by {cause} in {patch}" in ctxfold("dsh", "install").output


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_the_old_switch_is_removed_and_the_users_own_is_not(patch, command):
    ctxfold("dsh", "install", "--strategy", "summary")
    own = "- {id: compaction-basic, disabled: true}  # mine\n"
    patch.write_text(patch.read_text() + OLD_SWITCH + own)

    ctxfold("dsh", command)

    assert patch.read_text().count("compaction-basic") == patch.read_text().count(own) == 1


@pytest.mark.slow
def test_doctor_names_each_fault_and_its_remedy(dsh):
    patch = dsh.home / "cordis.patch.yml"
    install(patch, None)
    broken = patch.read_text().replace("shim.mjs", "gone.mjs").replace("strategy:", "strategi:")
    patch.write_text(broken + OLD_SWITCH + "- {id: ctxfold, disabled: true}\n")

    result = dsh.ctxfold("dsh", "doctor", "--json")

    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    failed = [name for name, check in checks.items() if not check["ok"]]
    assert (result.returncode, failed) == (1, ["enabled", "shim", "settings", "backstop"])
    assert checks["shim"]["remedy"] == checks["backstop"]["remedy"] == "Run: ctxfold dsh install"
    assert checks["trial"]["ok"]


@pytest.mark.slow
def test_a_dsh_that_is_too_old_fails_the_doctor_and_gets_no_tools(dsh):
    dsh.use_npm_programs()
    dsh.programs.reverse()
    install(dsh.home / "cordis.patch.yml", None)

    doctor = dsh.ctxfold("dsh", "doctor")
    patch = str(write_patches(dsh.home, None))
    finished = dsh.run("dsh", "--profile", "headless", "--patch", patch, "Hello.")

    assert doctor.returncode == 1
    assert "FAIL host: dsh 0.1.0-rc.8" in doctor.stdout
    assert "not supported: its logs have format 0" in doctor.stdout
    assert finished.stdout.strip() == "done", finished.stderr
    assert "not supported" in finished.stderr
    assert "read" in dsh.last.tool_names
    assert "recall" not in dsh.last.tool_names
    assert "ctxfold" not in dsh.last.text


@pytest.mark.slow
@pytest.mark.parametrize("installed", [False, True])
def test_run_does_a_task_in_the_headless_profile(dsh, installed):
    dsh.home.mkdir()
    (dsh.home / "cordis.patch.yml").write_text("- {id: session-title-llm, disabled: true}\n")
    if installed:
        dsh.ctxfold("dsh", "install")
        assert "shim.mjs" in dsh.run(*bundled_dsh(), "headless", "--dump-config").stdout
    for number in range(8):
        (dsh.workspace / f"{number}.txt").write_text(noise(number))
    dsh.queue.extend([*(call("read", file_path=f"{n}.txt") for n in range(8)), *compress_offered()])

    finished = dsh.ctxfold("dsh", "run", "--", "--read $HOME 文件")

    assert finished.stdout.strip() == "done"
    assert "--read $HOME 文件" in dsh.last.text
    assert "summary b1" in dsh.last.text


@pytest.mark.slow
def test_the_demo_compresses_recalls_and_says_that_its_model_is_scripted():
    output = ctxfold("demo", "--logs", "40").output

    for words in ("its summary replaced", "comes back exactly", "the same report", "is scripted"):
        assert words in output
