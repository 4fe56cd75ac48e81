import re
from pathlib import Path

import pytest

from ctxfold import ContextError
from ctxfold.core.configuration import _schema, read_settings, with_project_file


def test_a_key_may_be_nested_dotted_or_alone():
    forms = [
        {"compress": {"retain_recent_steps": 2}},
        {"compress.retain_recent_steps": 2},
        {"retain_recent_steps": 2},
    ]

    assert {read_settings(form).compress.retain_recent_steps for form in forms} == {2}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (
            {"compress": {"retainRecentTurns": 2}},
            "nearest known one is 'compress.retain_recent_steps'",
        ),
        ({"protected_files": []}, "nearest known one is 'protected_file_patterns'"),
        ({"nudge": {"min_ratio": 0.9}}, "below nudge.max_ratio"),
        ({"nudge": {"max_ratio": float("nan")}}, "between"),
        ({"retain_recent_steps": True}, "a whole number"),
        ({"retain_recent_steps": -1}, "between 0 and 1000"),
        ({"protected_file_patterns": "*.md"}, "a list of strings"),
        ({"protected_file_patterns": ["x" * 30_000]}, "more than 20000"),
        ({"compress": {"mode": "all"}}, "one of range, message"),
        ({"compress": False}, "a mapping"),
    ],
)
def test_a_bad_setting_names_its_cause(config, cause):
    with pytest.raises(ContextError, match=re.escape(cause)):
        read_settings(config)


def test_a_project_file_adds_protection_and_takes_none_away(tmp_path):
    text = (
        '\ufeffprotected_file_patterns = ["*.md"]\r\n[compress]\r\nprotected_tools = ["plan"]\r\n'
        "protect_user_messages = false\r\nretain_recent_steps = 0\r\n"
    )
    (tmp_path / "ctxfold.toml").write_bytes(text.encode())

    settings = with_project_file(read_settings({"protected_file_patterns": ["*.txt"]}), tmp_path)

    assert settings.protected_file_patterns == ("*.txt", "*.md")
    assert {"plan", "skill"} <= set(settings.compress.protected_tools)
    assert (settings.compress.protect_user_messages, settings.compress.retain_recent_steps) == (
        True,
        5,
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("enabled = false", "can only add protection"),
        ("a = [", "ctxfold.toml"),
        ("#" * 200_000, "larger than"),
    ],
    ids=["weakening", "broken", "huge"],
)
def test_a_project_file_that_does_more_is_refused(tmp_path, text, cause):
    (tmp_path / "ctxfold.toml").write_text(text)

    with pytest.raises(ContextError, match=cause):
        with_project_file(read_settings(None), tmp_path)


def test_the_manual_lists_every_setting():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text("utf-8")
    leaves = [path for path in _schema() if not any(other[:-1] == path for other in _schema())]

    assert [path for path in leaves if f"`{'.'.join(path)}`" not in page] == []
