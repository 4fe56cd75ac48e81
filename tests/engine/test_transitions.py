"""`summary` and `reset`: what each keeps, their hooks, and a fault at every step of them."""

import itertools
import re

import pytest
from support.contexts import Summariser, cut, fails_with, open_context
from support.dialects import CHAT, reading_session, rows
from support.provider_rules import assert_valid

from ctxfold import ContextError, Summary
from ctxfold.store.sqlite import SQLite

AS_PLANNED = {"protect_user_messages": False}
QUIET = {"uncommitted_transitions": 0, "unclosed_transitions": 0, "pending_calls": []}


def chat(turns, words="Please go on."):
    history = [CHAT.system("Be brief.")]
    for n in range(turns):
        history += [CHAT.user(f"Turn {n}: {words}"), *CHAT.reply(f"Answer {n}. {rows(n, 30)}")]
    return history


def outcomes(context):
    return [transition["outcome"] for transition in context.stats()["transitions"]]


class TestSummary:
    def test_it_starts_at_nine_tenths_of_the_window(self):
        history, sizes = reading_session(steps=40, lines=25), []
        context = open_context(window=8_000, strategy="summary", summarize=Summariser())
        for end in range(1, len(history) + 1, 2):
            request = context.prepare(history[:end])
            if request.changes:
                break
            sizes.append(request.tokens)
        assert 6_900 < sizes[-1] <= 7_200
        assert context.stats()["transitions"][0]["cause"] == "pressure"

    @pytest.mark.parametrize("strategy", ["auto", "summary"])
    def test_it_is_asked_on_the_cached_prefix(self, dialect, strategy):
        summarise, history, tools = Summariser(), reading_session(dialect), [{"name": "read"}]
        context = open_context(dialect, strategy=strategy, summarize=summarise)
        sent = context.prepare(history, tools=tools, system="Be brief.").messages
        context.new_window()
        context.prepare(history, tools=tools, system="Be brief.")
        [request] = summarise.requests
        assert request.messages[:-1] == sent[: len(request.messages) - 1]
        assert (request.tools, request.system) == (tools, "Be brief.")

    def test_the_newest_user_messages_stay_in_order_and_the_summary_comes_last(self):
        config = AS_PLANNED | {"kept_user_tokens": 1_200}
        context = open_context(config=config, strategy="summary", summarize=Summariser())
        history = chat(6, words="界🙂" * 250)
        system, boundary, *kept, summary = cut(context, history).messages
        assert [system, *kept] == [history[0], history[-4], history[-2]]
        assert re.search(r"Turn 3: 界🙂.*\n\[ctxfold: \d+ characters left out", boundary["content"])
        assert "Turn 2" not in boundary["content"]
        assert summary["content"].endswith("The shards were read.")

    def test_an_overflow_drops_the_oldest_whole_units(self, dialect):
        overflow = RuntimeError("This model's maximum context length is 9000 tokens.")
        summarise = Summariser(overflow, overflow, "Done.")
        cut(
            open_context(dialect, strategy="summary", summarize=summarise), reading_session(dialect)
        )
        sizes = [len(request.messages) for request in summarise.requests]
        assert sizes[0] > sizes[1] > sizes[2]
        assert_valid(dialect, summarise.requests[-1].messages)
        assert "shard7 0:" in dialect.text(summarise.requests[-1].messages)

    @pytest.mark.parametrize("error", [OSError("down"), RuntimeError("prompt is too long")])
    def test_retries_are_bounded_and_no_other_strategy_steps_in(self, error):
        summarise = Summariser(error)
        context = open_context(window=6_000, strategy="summary", summarize=summarise)
        with fails_with("summary_failed"):
            context.prepare(reading_session())
        assert 2 <= len(summarise.requests) <= 5
        assert context.stats()["tokens"]["saved_by_cause"] == {}
        assert outcomes(context) == ["failed"]

    @pytest.mark.parametrize("strategy", ["auto", "summary"])
    def test_a_summariser_that_keeps_failing_is_asked_ever_less_often(self, strategy):
        summarise = Summariser("")
        history = reading_session(steps=260, lines=1, prose=rows("thought", 12))
        context = open_context(window=4_000, strategy=strategy, summarize=summarise)
        for end in range(61, len(history) + 1, 2):
            try:
                context.prepare(history[:end])
            except ContextError as error:
                assert (strategy, error.code) == ("summary", "summary_failed")
        assert 2 <= len(summarise.requests) <= 12

    def test_auto_asks_only_when_folding_cannot_make_room(self):
        summarise = Summariser()
        open_context(window=6_000, summarize=summarise).prepare(reading_session(steps=30))
        assert not summarise.requests
        talkative = reading_session(steps=30, lines=1, prose=rows("thought", 25))
        request = open_context(window=6_000, summarize=summarise).prepare(talkative)
        assert "The shards were read." in CHAT.text(request.messages)


class TestReset:
    def test_it_calls_no_model_and_carries_no_dialogue(self):
        summarise, history = Summariser(), chat(4)
        context = open_context(config=AS_PLANNED, strategy="reset", summarize=summarise)
        system, note = cut(context, history).messages
        assert system == history[0]
        assert not summarise.requests
        assert not re.search("Turn|Answer", note["content"])
        assert "m0003" in context.run_tool("list_history")
        assert "m0004 assistant" in context.run_tool("search_history", {"query": "Answer 1."})
        assert "Turn 2" in context.run_tool("recall", {"ref": "m0005-m0006"})

    def test_a_window_knows_its_own_id_the_one_before_and_the_first(self):
        context, history = open_context(config=AS_PLANNED, strategy="reset"), chat(4)
        for end in (3, 5, 7):
            note = cut(context, history[:end]).messages[-1]["content"]
        assert re.findall(r"\bw\d+", note) == ["w4", "w3", "w1"]

    def test_the_model_can_ask_for_a_window_and_for_the_room_left(self):
        context, history = open_context(window=20_000, strategy="reset"), reading_session()
        context.prepare(history)
        before = int(re.search(r"\d+", context.run_tool("context_left"))[0])
        history += CHAT.step("n", "new_context", {}, context.run_tool("new_context"))
        assert len(context.prepare(history).messages) == 2
        assert int(re.search(r"\d+", context.run_tool("context_left"))[0]) > before + 7_000

    def test_one_reminder_comes_before_each_reset(self):
        context = open_context(window=8_000, strategy="reset")
        history, events = reading_session(steps=70, lines=25), ""
        for end in range(1, len(history) + 1, 2):
            for change in context.prepare(history[:end]).changes:
                events += "r" if "tokens are left" in change.text else "W"
        assert re.fullmatch("(rW){2,}r?", events)

    def test_notes_outlive_a_reset_and_a_restart(self, store):
        def notes(**arguments):
            return context.run_tool("notes", arguments)

        with open_context(store=store, strategy="reset") as context:
            notes(action="write", path="计划.md", text="port 8443\n")
            notes(action="append", path="计划.md", text="\udc80 done")
            hint = CHAT.text(cut(context, reading_session()).messages)
        assert "计划.md (18 bytes)" in hint
        assert "8443" not in hint
        with open_context(store=store, strategy="reset") as context:
            assert notes(action="read", path="计划.md") == "port 8443\n\udc80 done"
            assert "计划.md" in notes(action="list")
            assert "port 8443" in notes(action="search", text="8443")
            assert notes(action="read", path="../other").startswith("Refused")

    def test_the_hint_and_each_note_have_a_limit(self):
        context = open_context(strategy="reset")
        for n in range(60):
            context.run_tool("notes", {"action": "write", "path": f"{'路' * 40}{n}", "text": "x"})
        too_long = {"action": "write", "text": "界" * 333_334}
        assert "the limit is 1000000" in context.run_tool("notes", too_long)
        hint = cut(context, reading_session()).messages[-1]["content"]
        hint = "\n".join(hint.split("\n")[1:-1])
        assert 3_000 < len(hint.encode()) <= 4_000
        assert "more; list them" in hint


@pytest.mark.parametrize("strategy", ["auto", "summary", "reset"])
class TestHooksAndFaults:
    def context(self, strategy, **options):
        options.setdefault("summarize", Summariser())
        return open_context(strategy=strategy, **options)

    def test_hooks_see_the_transition_and_the_state_around_it(self, strategy):
        seen = []

        def hook(transition):
            seen.append((transition.cause, transition.window, context.stats()["window"]))

        context = self.context(strategy, before_transition=hook, after_transition=hook)
        cut(context, reading_session())
        assert seen == [("requested", "w1", "w1"), ("requested", "w1", "w2")]
        assert outcomes(context) == ["committed"]

    def test_the_first_hook_can_cancel(self, strategy):
        summarise = Summariser()
        context = self.context(strategy, summarize=summarise, before_transition=lambda _: False)
        request = cut(context, reading_session())
        assert not {change.cause for change in request.changes} & {"summary", "reset"}
        assert not summarise.requests
        assert outcomes(context) == ["cancelled"]

    def test_a_first_hook_that_raises_commits_nothing(self, strategy):
        context = self.context(strategy, before_transition=lambda _: 1 / 0)
        with fails_with("cancelled", "ZeroDivisionError"):
            cut(context, reading_session())
        assert context.stats()["window"] == "w1"

    def test_a_second_hook_that_raises_rolls_nothing_back(self, strategy):
        context = self.context(strategy, after_transition=lambda _: 1 / 0)
        assert "shard0 0:" not in CHAT.text(cut(context, reading_session()).messages)
        assert outcomes(context) == ["committed, hook failed"]

    @pytest.mark.parametrize("fault", ["refused", "dies before", "dies after"])
    def test_a_fault_at_any_write_leaves_the_old_view_or_the_new(self, strategy, fault):
        history, statuses = reading_session(), []
        expected = cut(self.context(strategy), history).messages
        for write in itertools.count():
            database, summarise = FaultyStore(), Summariser(Summary("The shards were read."))
            context = self.context(strategy, store=database, summarize=summarise)
            context.save(history)
            context.new_window()
            old = context.stats()["tokens"]["visible"]
            database.fail(fault, after_writes=write)
            try:
                context.prepare(history)
                break
            except (ContextError, Crash):
                database.mend()
            if fault != "refused":
                context = self.context(strategy, store=database, summarize=summarise)
            stats, paid = context.stats(), len(summarise.requests)
            statuses.append(stats["status"])
            assert (stats["tokens"]["visible"] == old) == (stats["window"] == "w1")
            assert context.history() == history
            assert context.prepare(history).messages == expected
            assert stats["window"] == "w1" or len(summarise.requests) == paid
        assert QUIET | {"uncommitted_transitions": 1} in statuses
        assert QUIET | {"unclosed_transitions": 1, "pending_calls": ["request"]} in statuses
        pending = QUIET | {"uncommitted_transitions": 1, "pending_calls": ["summary"]}
        assert (pending in statuses) == (strategy != "reset")


class Crash(BaseException):
    """Stands for the death of the process: nothing is written after it."""


class FaultyStore(SQLite):
    def __init__(self):
        super().__init__(":memory:")
        self.mend()

    def fail(self, fault, after_writes):
        self._fault, self._writes_left = fault, after_writes

    def mend(self):
        self.fail(None, float("inf"))

    def append(self, *row):
        self._writes_left -= 1
        if self._writes_left >= 0:
            return super().append(*row)
        if self._fault == "dies after" and self._writes_left == -1:
            super().append(*row)
        raise self.failure("disk I/O error") if self._fault == "refused" else Crash
