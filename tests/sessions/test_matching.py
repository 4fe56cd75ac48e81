"""Histories that are stamped, slid, compacted or taken from our own requests keep their refs."""

import json

import pytest
from support.contexts import Summariser, compress, fails_with, open_context
from support.dialects import CHAT, reading_session, rows

from ctxfold.store import open_database

TASK, *STEPS = reading_session(steps=60, lines=5, prose=rows("thought", 20))


def whole(end):
    return [TASK, *STEPS[:end]]


def stamped(end):
    return [CHAT.user(f"It is 10:{end}. Check every shard."), *STEPS[:end]]


def stamped_result(end):
    return [TASK, STEPS[0], STEPS[1] | {"content": f"Uptime {end} s."}, *STEPS[2:end]]


def slid(end):
    return [TASK, *STEPS[max(end - 40, 0) : end]]


def stamped_and_slid(end):
    return [stamped(end)[0], *slid(end)[1:]]


def stamped_and_reminded(end):
    return [*stamped(end), CHAT.user(f"{120 - end} steps are left.")]


def slid_and_reminded(end):
    return [*slid(end), CHAT.user(f"{120 - end} steps are left.")]


def cleared(end):
    old = [m | {"content": "Cleared."} if m["role"] == "tool" else m for m in STEPS[:end][:-6]]
    return [TASK, *old, *STEPS[len(old) : end]]


HABITS = [stamped, stamped_result, slid, stamped_and_slid]
HABITS += [stamped_and_reminded, slid_and_reminded, cleared]


def play(history_at, reopen=False):
    database, summarise = open_database(":memory:"), Summariser()
    context = None
    for end in range(2, len(STEPS) + 1, 2):
        if reopen or not context:
            context = open_context(store=database, window=6_000, summarize=summarise)
        request = context.prepare(history := history_at(end))
        assert request.messages[0] is history[0] and history[-1] in request.messages
        assert all(
            at is None or history[at] is m
            for m, at in zip(request.messages, request.positions, strict=True)
        )
    size = sum(len(body) for _, _, body in database.read("default", 1, 10_000))
    return context, len(summarise.requests), size


@pytest.mark.parametrize("reopen", [False, True])
@pytest.mark.parametrize("history_at", HABITS)
def test_a_rewritten_history_costs_about_what_a_whole_one_does(history_at, reopen, caplog):
    _, usual_summaries, usual_size = play(whole)
    assert usual_summaries and not caplog.text

    context, summaries, size = play(history_at, reopen)

    assert summaries <= usual_summaries + 2 and size < 1.6 * usual_size
    assert context.recall("m0001") == history_at(len(STEPS))[0]["content"]
    assert "Pass the whole history" in caplog.text


def test_a_stamped_history_is_found_again_after_another_request():
    summarise = Summariser()
    context = open_context(window=6_000, summarize=summarise)

    for end in range(2, len(STEPS) + 1, 2):
        context.prepare([CHAT.user("Suggest a title.")])
        context.prepare(stamped(end))

    assert 0 < len(summarise.requests) <= play(whole)[1] + 2


def test_what_a_caller_keeps_dropping_is_not_sent_but_can_be_recalled():
    context = open_context()
    for end in range(40, 62, 2):
        assert context.prepare(slid(end)).messages == slid(end)

    assert context.search("shard5 0:")


def test_dropped_messages_come_back_when_the_caller_sends_them_again():
    context = open_context(config={"fold": {"enabled": False}})
    for end in range(40, 62, 2):
        context.prepare(slid(end))

    for history in ([TASK, *STEPS[10:62]], [TASK, *STEPS[2:64]], whole(66)):
        assert context.prepare(history).messages == history


def test_a_single_edit_or_deletion_leaves_nothing_of_the_old_text():
    secret = [CHAT.user("My card is 4111-7731."), *CHAT.reply("Noted.")]
    for cleaned in ([], [CHAT.user("My card is hidden."), secret[1]]):
        context = open_context()
        context.prepare([TASK, *STEPS[:4], *secret, *STEPS[4:10]])
        context.prepare([TASK, *STEPS[:4], *cleaned, *STEPS[4:12]])
        assert context.search("4111-7731") == []


def test_a_summary_that_quotes_old_words_is_not_reused_for_new_ones():
    def history(rule):
        return [CHAT.user(rule), *STEPS[:20], CHAT.user("Go on."), *STEPS[20:24]]

    context = open_context()
    for rule in ("Use tabs.", "Use spaces."):
        context.prepare(history(rule))
    assert "Stored" in compress(context, startRef="m0001", endRef="m0012")

    shown = CHAT.text(context.prepare(history("Use both.")).messages)

    assert "Use both." in shown and "Use spaces." not in shown


class TestOurOwnRequestAsHistory:
    @pytest.mark.parametrize("reopen", [False, True])
    @pytest.mark.parametrize("adopts", ["once", "always"])
    def test_refs_and_originals_stay(self, adopts, reopen, dialect):
        database, (task, *steps) = open_database(":memory:"), reading_session(dialect, steps=24)
        per_step = len(steps) // 24
        context = open_context(dialect, 6_000, database)
        history = context.prepare([dialect.system("12:00"), task, *steps[: 10 * per_step]]).messages
        assert "[ctxfold" in json.dumps(history)

        for step in range(10, 24):
            context = open_context(dialect, 6_000, database) if reopen else context
            added = steps[step * per_step : (step + 1) * per_step]
            history = json.loads(json.dumps([dialect.system(f"12:{step}"), *history[1:], *added]))
            request = context.prepare(history)
            history = request.messages if adopts == "always" else history

        assert context.history()[1:] == [task, *steps]

    def test_a_repair_does_not_become_part_of_the_history(self, dialect):
        task, *steps = reading_session(dialect, steps=2)
        broken = [task, *dialect.reply("", [("lost", "read", {})]), dialect.user("Go on.")]
        context = open_context(dialect)
        request = context.prepare(broken)
        assert request.repairs

        context.prepare([*request.messages, *steps])

        assert context.history() == [*broken, *steps] and context.recall("m0003") == "Go on."

    def test_notes_that_match_no_request_are_refused(self):
        context, history = open_context(window=6_000), reading_session(steps=12)
        sent = context.prepare(history).messages

        with fails_with("invalid_input", "notes that ctxfold wrote"):
            context.prepare([CHAT.user("A new start."), *sent])
        assert context.history() == history

    def test_a_message_that_quotes_a_note_is_just_a_message(self):
        context, history = open_context(window=9_000), reading_session(steps=12)
        note = next(c.text for c in context.prepare(history).changes if "not the user" in c.text)
        quoting = [CHAT.user(f"Earlier I saw this:\n{note}")]

        assert context.prepare(quoting).messages == quoting


class TestAnotherManagersCompaction:
    def test_old_refs_keep_their_meaning_in_any_context(self):
        database = open_database(":memory:")
        context, original = open_context(store=database), STEPS[1]["content"]
        context.prepare(whole(20))
        first = [CHAT.user("Summary one."), *STEPS[20:24]]
        second = [CHAT.user("Summary two."), *STEPS[24:26]]

        for compacted in (first, first, second):
            context.continue_with(compacted)
            assert context.prepare(compacted).messages == compacted
        context.prepare([CHAT.user("Something else.")])
        assert context.search("shard0") == []

        fresh = open_context(store=database)
        for history in ([*second, *STEPS[26:28]], [*first, CHAT.user("A fork.")]):
            assert fresh.prepare(history).messages == history
            assert fresh.recall("m0003") == original
            assert fresh.recall("m0022") == "Summary one."
