"""What Claude Code and Codex write in the user's role is not taken for the user's words."""

import pytest
from support.judged import JudgedRun, as_json
from support.shapes import typed, user

from ctxfold.formats import FORMATS


def reminder(text):
    return f"<system-reminder>\n{text}\n</system-reminder>\n"


def step_with(run, text, inside=False):
    reply, results = run.step()
    if inside:
        results["content"][0]["content"] += text
    else:
        results["content"].append(typed("text", text=text))
    return reply, results


@pytest.mark.parametrize("inside", [False, True])
def test_a_reminder_in_every_step_does_not_split_a_fold(inside):
    run = JudgedRun("anthropic", types=False)
    for n in range(30):
        run.send(*step_with(run, reminder(f"The list of tasks is {n} steps old."), inside))

    sent = run.fold(after=0)

    assert len(sent) <= 14
    assert "29 steps old" in as_json(sent)


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "The user sent a new message while you were working:\nLeave the tests alone.",
        "Contents of /repo/api/CLAUDE.md:\n\nLeave the tests alone.",
        "Plan mode is active. Leave the tests alone.",
    ],
)
def test_instructions_in_a_reminder_outlast_a_fold(text, inside):
    run = JudgedRun("anthropic", types=False)
    run.send(*step_with(run, reminder(text), inside))
    run.send(*step_with(run, reminder(text.replace("tests", "docs").replace("Plan", "No")), inside))

    assert as_json(reminder(text))[1:-1] in as_json(run.fold())


def codex(text, kind):
    labels = {"internal_chat_message_metadata_passthrough": {"content_item_kinds": [kind]}}
    return user(typed("input_text", text=text)) | labels


@pytest.mark.parametrize(
    ("format", "message", "role"),
    [
        ("anthropic", user(typed("text", text=reminder("<task-notification>Done."))), "host"),
        ("anthropic", user(typed("text", text="Base directory for this skill: /a")), "host"),
        ("anthropic", user(typed("text", text=reminder("Be brief.") + "Fix it.")), "user"),
        ("responses", codex("<environment_context/>", "environments.environment_context"), "host"),
        ("responses", codex("Fix it.", "user.text"), "user"),
    ],
)
def test_who_wrote_it_decides_the_role_and_either_way_it_stays(format, message, role):
    run = JudgedRun(format)
    run.send(*run.dialect.reply("Yes."), message) if format == "anthropic" else run.send(message)

    assert [item.role for item in FORMATS[format].read(message)] == [role]
    assert message in run.fold()
