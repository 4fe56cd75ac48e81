"""Reported faults of context managers: requests that were invalid, too large or miscounted."""

import json

import pytest
from support.contexts import Summariser, compress, cut, open_context
from support.dialects import CHAT, DIALECTS, PIXEL, reading_session, rows
from support.faults import ANTHROPIC, cutting, exchange
from support.provider_rules import assert_valid, count_tokens, open_turn_thinks


class TestBrokenPairs:
    def test_a_replayed_step_is_sent_once(self, dialect):
        call, result = dialect.reply("", [("c7", "bash", {})]), dialect.results([("c7", "clean")])
        history = [dialect.user("Status?"), *call, *call, *result, *result]
        request = open_context(dialect).prepare(history)
        assert request.messages == [history[0], *call, *result]
        assert len(request.repairs) == 2

    def test_an_id_that_every_step_reuses_pairs_by_position(self, dialect):
        history = [dialect.user("Read both.")]
        for name in ("first", "second", "third"):
            history += dialect.step("call_0", "read", {"path": name}, rows(name, 300))
        context = open_context(dialect, 5_000)
        request = context.prepare(history)
        assert_valid(dialect, request.messages)
        assert not request.repairs
        assert request.messages[-2:] == history[-2:]
        assert context.recall("m0005") == rows("second", 300)

    def test_a_missing_result_is_added_and_a_stray_one_left_out(self, dialect):
        calls = dialect.reply("", [("t1", "bash", {"cmd": "lint"}), ("t2", "bash", {"cmd": "t"})])
        results = dialect.results([("t1", "clean"), ("t0", "left over")], then="I stopped it.")
        history, context = [dialect.user("Check."), *calls, *results], open_context(dialect)
        request = context.prepare(history)
        assert_valid(dialect, request.messages)
        answers = {said.answers: said.text for said in dialect.read(request.messages)}
        assert "interrupted" in answers["t2"]
        assert "t0" not in answers
        assert answers[""] == "I stopped it."
        assert len(request.repairs) == 2
        assert context.history() == history

    def test_a_history_that_begins_with_a_result_is_repaired(self, dialect):
        history = [*dialect.results([("gone", "left over")]), dialect.user("Go on.")]
        request = open_context(dialect).prepare(history)
        assert request.messages == history[1:]
        assert "history[0]" in request.repairs[0]


class TestReasoningBlocks:
    @staticmethod
    def loop(steps, lines):
        task, first, *rest = reading_session(ANTHROPIC, steps, lines, prose="looked at it")
        thinking = {"type": "thinking", "thinking": "Start with the pool.", "signature": "c2ln"}
        first["content"][:0] = [thinking, {"type": "redacted_thinking", "data": "b3Bh"}]
        return [task, first, *rest]

    def test_an_open_loop_still_starts_with_its_thinking(self):
        history = self.loop(steps=3, lines=300)
        request = open_context(ANTHROPIC, 4_000).prepare(history)
        assert request.tokens < 4_000
        assert request.messages[1] is history[1]

    def test_a_loop_too_long_to_keep_is_closed_without_losing_its_newest_result(self):
        history = self.loop(steps=80, lines=20)
        messages = open_context(ANTHROPIC, 4_000).prepare(history).messages
        assert open_turn_thinks(ANTHROPIC.read(messages)) is None
        assert rows("shard79", 20) in ANTHROPIC.text(messages)

    def test_compress_cannot_take_the_thinking_from_its_own_step(self):
        context = open_context(ANTHROPIC)
        context.prepare(self.loop(steps=3, lines=300))
        assert "refused" in compress(context, startRef="m0002", endRef="m0008")

    def test_responses_reasoning_without_its_reply_is_left_out(self):
        dialect = DIALECTS["responses"]
        history = [dialect.user("Go."), *dialect.reply(thinking="Hm."), dialect.user("Well?")]
        request = open_context(dialect).prepare(history)
        assert request.messages == history[::2]
        assert request.repairs


class TestSingleLongTurn:
    @pytest.mark.parametrize(("window", "lines"), [(8_000, 300), (4_000, 20)])
    def test_every_request_fits_and_keeps_the_task_and_the_newest_step(
        self, dialect, window, lines
    ):
        history = reading_session(dialect, steps=60, lines=lines)
        context = open_context(dialect, window, config={"retain_recent_steps": 5})
        for end in range(3, len(history) + 1, 2):
            messages = context.prepare(history[:end]).messages
            assert count_tokens(messages, context.tools) < window
            assert all(message in messages for message in (history[0], *history[end - 2 : end]))

    def test_giant_arguments_leave_but_their_result_is_seen(self, dialect):
        step = dialect.step("w", "write", {"text": rows("line", 2_000)}, "disk quota exceeded")
        request = open_context(dialect, 4_000).prepare([dialect.user("Write it."), *step])
        assert request.tokens < 4_000
        assert "disk quota exceeded" in dialect.text(request.messages)

    def test_a_request_larger_than_the_window_keeps_both_ends(self, dialect):
        text = f"Sum these.\n{rows('n', 3_000)}Answer in euros."
        shown = dialect.text(open_context(dialect, 4_000).prepare([dialect.user(text)]).messages)
        assert all(words in shown for words in ("Sum these.", "in euros.", "recall m0001"))


class TestTokenMiscount:
    @pytest.mark.parametrize("data", [PIXEL, "AAAA" * 150_000], ids=["tiny", "huge"])
    def test_an_image_costs_the_same_whatever_its_bytes(self, dialect, data):
        history = [dialect.user("Look.", image=True)]
        history = json.loads(json.dumps(history).replace(PIXEL, data))
        assert 200 < open_context(dialect, strategy="off").prepare(history).tokens < 5_000

    def test_an_image_never_reaches_a_summariser_as_text(self, dialect):
        history, summarise = [dialect.user("Compare.")], Summariser()
        for n in range(8):
            history += dialect.reply("", [("c", "screenshot", {})])
            history += dialect.results([("c", rows(n, 30))], image=True)
        cut(open_context(dialect, 6_000, summarize=summarise), history)
        assert summarise.requests
        assert not any(PIXEL in dialect.text(request.messages) for request in summarise.requests)

    @pytest.mark.parametrize(
        "text",
        ["配置文件已经更新，测试失败了。" * 300, json.dumps([{"id": n} for n in range(500)])],
    )
    def test_dense_text_is_not_taken_for_four_characters_a_token(self, text):
        assert open_context(strategy="off").prepare([CHAT.user(text)]).tokens > len(text) / 2.5

    def test_tools_and_a_separate_system_prompt_count(self):
        context, history, text = open_context(strategy="off"), [CHAT.user("Hi.")], rows("x", 200)
        assert context.prepare(history, system=text).tokens > 1_500
        assert context.prepare(history, tools=[{"description": text}]).tokens > 1_500

    @pytest.mark.parametrize(
        "usage",
        [
            {"prompt_tokens": 9_000, "prompt_tokens_details": {"cached_tokens": 8_000}},
            {"prompt_tokens": 9_000, "prompt_cache_hit_tokens": 8_000},
            {"input_tokens": 9_000, "input_tokens_details": {"cached_tokens": 8_000}},
            {
                "input_tokens": 400,
                "cache_read_input_tokens": 8_000,
                "cache_creation_input_tokens": 600,
            },
        ],
    )
    def test_cached_tokens_count_once_and_anchor_the_estimate(self, usage):
        context, history = open_context(strategy="off"), reading_session()
        context.prepare(history).record(usage)
        assert context.prepare(history).tokens == 9_000
        assert context.stats()["usage"]["billed"]["cache_read_tokens"] == 8_000


class TestCacheBusting:
    @cutting
    def test_a_retry_a_restart_and_our_own_output_give_the_same_bytes(
        self, dialect, strategy, tmp_path
    ):
        def reopened():
            store = tmp_path / "agent.db"
            return open_context(dialect, 6_000, store, strategy=strategy, summarize=Summariser())

        history, context = reading_session(dialect, steps=10), reopened()
        first = context.prepare(history).messages
        assert first != history
        for again in (
            context.prepare(history),
            context.prepare(first),
            reopened().prepare(history),
        ):
            assert json.dumps(again.messages) == json.dumps(first)

    def test_a_caller_that_keeps_our_output_as_its_history_loses_nothing(self, dialect):
        whole, context = reading_session(dialect, steps=20), open_context(dialect, 6_000)
        history = whole[:1]
        for start in range(1, len(whole), 2):
            history = context.prepare(history + whole[start : start + 2]).messages
        context.save(history)
        assert len(history) < len(whole)
        assert context.history() == whole

    def test_a_cache_mark_moves_to_the_note_that_replaces_it(self):
        history, context = exchange(ANTHROPIC), open_context(ANTHROPIC)
        history[2]["content"][0]["cache_control"] = mark = {"type": "ephemeral", "ttl": "1h"}
        context.prepare(history)
        compress(context)
        assert context.prepare(history).messages[0]["content"][0]["cache_control"] == mark

    def test_a_nudge_comes_at_the_end_and_then_stays_in_place(self, dialect):
        history = reading_session(dialect, steps=8)
        context = open_context(dialect, 10_000, strategy="dcp")
        nudged = context.prepare(history).messages
        assert nudged[:-1] == history
        assert "compress" in nudged[-1]["content"]
        later = context.prepare(history + dialect.step("c", "read", {}, "ok")).messages
        assert later[: len(nudged)] == nudged
