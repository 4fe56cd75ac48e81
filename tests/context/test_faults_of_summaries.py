"""Reported faults of context managers: summaries that failed, looped, grew or made things up."""

import json
import re

import pytest
from support.contexts import Summariser, compress, cut, fails_with, offered_range, open_context
from support.dialects import CHAT, reading_session, rows
from support.faults import cutting, exchange, summarising
from support.provider_rules import count_tokens

from ctxfold import Summary


class TestBadCompressArguments:
    @pytest.mark.parametrize("encode", [json.dumps, lambda ranges: ranges[0]])
    def test_a_list_sent_as_text_or_as_one_object_is_accepted(self, dialect, encode):
        context = open_context(dialect)
        context.prepare(exchange(dialect))
        content = encode([{"startRef": "m0001", "endRef": "m0005", "summary": "No errors."}])
        arguments = json.dumps({"topic": "log", "content": content})
        assert context.run_tool("compress", arguments).startswith("Stored m0001-m0004 as b1")

    @pytest.mark.parametrize(
        ("start", "end", "cause"),
        [
            ("m9999", "m0001", "m9999 is an unknown ref"),
            ("m0004", "m0002", "must come before"),
            ("m0001", "m0003", "between a call and its result"),
            ("m0001", "m0006", "current request"),
            ("b7", "m0004", "b7 is an unknown ref"),
            (1, 4, "must be refs"),
            ("m0001", None, "endRef is missing"),
        ],
    )
    def test_a_refusal_names_its_cause_and_a_range_that_works(self, dialect, start, end, cause):
        context, history = open_context(dialect), exchange(dialect)
        context.prepare(history)
        refusal = compress(context, startRef=start, endRef=end)
        assert cause in refusal
        assert context.prepare(history).messages == history
        assert compress(context, **offered_range(refusal)).startswith("Stored")

    @pytest.mark.parametrize("arguments", ['{"topic": "a", "content": [{"start', "[]", {}, None])
    def test_broken_arguments_get_a_refusal_and_no_exception(self, arguments):
        context = open_context()
        context.prepare(exchange(CHAT))
        refusal = context.run_tool("compress", arguments)
        assert refusal.startswith("Refused:")
        assert offered_range(refusal)


class TestCompactionLoop:
    @cutting
    def test_a_system_prompt_that_fills_the_window_is_named_once(self, strategy, caplog):
        summarise = Summariser()
        context = open_context(window=8_000, strategy=strategy, summarize=summarise)
        history = [CHAT.system(rows("style", 1_000)), *reading_session(steps=2, lines=1)]
        for _ in range(10):
            with fails_with("context_exhausted", "system prompt"):
                context.prepare(history)
        assert not summarise.requests
        assert caplog.text.count("nearly the whole window") == 1

    @summarising
    def test_a_system_prompt_near_the_trigger_causes_no_summaries(self, strategy):
        summarise = Summariser()
        context = open_context(window=8_000, strategy=strategy, summarize=summarise)
        history = [CHAT.system(rows("style", 680)), *reading_session(steps=2, lines=1)]
        assert all(context.prepare(history).messages == history for _ in range(10))
        assert not summarise.requests

    @summarising
    def test_usage_from_before_the_hosts_own_compaction_is_not_believed(self, strategy):
        summarise = Summariser()
        context = open_context(window=20_000, strategy=strategy, summarize=summarise)
        context.prepare(reading_session(steps=12)).record({"prompt_tokens": 17_000})
        reply = CHAT.reply("Starting.")[0] | {"usage": {"prompt_tokens": 19_000}}
        history = [CHAT.user("The lexer is finished."), reply, CHAT.user("Go on.")]
        request = context.prepare(history)
        assert request.messages == history
        assert request.tokens < 1_000


class TestFailedSummary:
    FAULTS = (
        RuntimeError("FAULT"),
        TimeoutError("FAULT"),
        "",
        " \n",
        None,
        Summary("FAULT, cut", stop_reason="length"),
        Summary("FAULT", stop_reason="tool_use"),
        '<tool_call>{"name": "FAULT"}</tool_call>',
        '{"name": "FAULT", "arguments": {}}',
        {"tool_calls": ["FAULT"]},
        "FAULT " * 20_000,
    )

    @pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: repr(fault)[:30])
    def test_it_commits_nothing_and_a_later_attempt_succeeds(self, fault):
        summarise, history = Summariser(fault, "It went well."), exchange(CHAT)
        context = open_context(strategy="summary", summarize=summarise, config={"retries": 0})
        with fails_with("summary_failed"):
            cut(context, history)
        assert not context.stats()["blocks"]
        assert context.history() == history
        shown = CHAT.text(context.prepare(history).messages)
        assert "It went well." in shown
        assert "FAULT" not in shown

    @pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: repr(fault)[:30])
    def test_auto_folds_in_its_place(self, fault):
        context = open_context(window=6_000, summarize=Summariser(fault))
        request = cut(context, reading_session(steps=10, prose="fine"))
        assert request.tokens < 6_000
        assert "Shard 0: fine" in CHAT.text(request.messages)
        assert "FAULT" not in CHAT.text(request.messages)
        assert not context.stats()["blocks"]

    @summarising
    def test_a_range_without_a_user_message_reaches_the_summariser(self, dialect, strategy):
        summarise, history = Summariser(), reading_session(dialect, steps=6)
        context = open_context(dialect, strategy=strategy, summarize=summarise)
        cut(context, history[:7])
        cut(context, history)
        assert "shard4 99:" in dialect.text(summarise.requests[1].messages)

    @summarising
    def test_the_summariser_is_not_asked_about_nothing(self, strategy):
        summarise = Summariser()
        cut(open_context(strategy=strategy, summarize=summarise), [CHAT.user("Hello.")])
        assert not summarise.requests


class TestStaleOrInventedTask:
    @cutting
    def test_an_old_request_is_called_finished_and_none_is_made_up(self, dialect, strategy):
        history = exchange(dialect, task="Send the notice.", answer="Sent.", then="Fix the parser.")
        history += reading_session(dialect, steps=2)[1:]
        context = open_context(dialect, strategy=strategy, summarize=Summariser())
        said = [
            one.text for one in dialect.read(cut(context, history).messages) if one.role == "user"
        ]
        ours = [text for text in said if text.startswith("[ctxfold, not the user")]
        assert [text for text in said if text not in ours] == [
            "Send the notice.",
            "Fix the parser.",
        ]
        assert "finished work" in ours[-1]

    @summarising
    @pytest.mark.parametrize(
        "invention",
        [
            'User said: "yes, publish"',
            "The user replied 'yes, publish'.",
            "**User:** “yes, publish”",
            "用户说：“可以发布”",
        ],
    )
    def test_an_invented_approval_is_flagged_and_the_question_stays(self, strategy, invention):
        history = exchange(CHAT, "Shall I publish?", "[job] build finished", "Ask me first.")
        context = open_context(strategy=strategy, summarize=Summariser(invention))
        messages = cut(context, history).messages
        assert "no user message contains" in CHAT.text(messages)
        assert [messages[0], *messages[-2:]] == [history[0], *history[-2:]]

    def test_a_true_quotation_is_not_flagged(self):
        summarise = Summariser('The user said "read the log".')
        messages = cut(open_context(summarize=summarise), exchange(CHAT)).messages
        assert "no user message contains" not in CHAT.text(messages)


class TestSummariserOverflow:
    @staticmethod
    def audit(dialect, logs, lines):
        task, *steps = reading_session(dialect, logs, lines, task="Audit the logs.")
        first = dialect.step("f", "read", {"path": "a.log"}, "First finding: disk 3 is failing.")
        last = dialect.step("l", "read", {"path": "z.log"}, "Last finding: the clock is slow.")
        return [task, *first, *steps, *last, *dialect.reply("Read."), dialect.user("Report.")]

    @summarising
    @pytest.mark.parametrize(("logs", "lines"), [(2, 2_000), (6, 2_000)])
    def test_no_request_is_too_large_and_no_finding_is_lost(self, dialect, strategy, logs, lines):
        summarise = Summariser()
        context = open_context(dialect, 8_000, strategy=strategy, summarize=summarise)
        requests = [context.prepare(self.audit(dialect, logs, lines)), *summarise.requests]
        assert all(count_tokens(request.messages) < 8_000 for request in requests)
        seen = "".join(dialect.text(request.messages) for request in requests)
        assert "disk 3 is failing" in seen
        assert "the clock is slow" in seen

    def test_short_findings_stay_in_view_beside_large_recent_results(self, dialect):
        context = open_context(dialect, 8_000, config={"retain_recent_steps": 5})
        shown = dialect.text(context.prepare(self.audit(dialect, 5, 500)).messages)
        assert "disk 3 is failing" in shown
        assert "the clock is slow" in shown

    def test_auto_summarises_in_parts_what_one_request_cannot_hold(self):
        summarise = Summariser()
        cut(open_context(window=8_000, summarize=summarise), reading_session(steps=20))
        seen = "".join(CHAT.text(request.messages) for request in summarise.requests)
        assert len(summarise.requests) > 1
        assert all(f"shard{n} 50:" in seen for n in range(19))


class TestSummaryGrowth:
    def test_a_summary_larger_than_its_range_is_refused_with_both_sizes(self, dialect):
        history = [dialect.user("Say hello."), *dialect.reply("Hello."), dialect.user("Tidy up.")]
        context = open_context(dialect)
        context.prepare(history)
        refusal = compress(context, "A greeting. " * 200, startRef="m0001", endRef="m0003")
        _, before, after, _ = map(int, re.findall(r"\d+", refusal))
        assert before < 30 < 400 < after
        assert context.prepare(history).messages == history

    @summarising
    def test_repeated_summaries_do_not_pile_up_and_stay_recallable(self, dialect, strategy):
        summarise = Summariser(*(f"Round {n}. {'ported and tested ' * 90}" for n in range(6)))
        context = open_context(dialect, strategy=strategy, summarize=summarise)
        history, sizes = [dialect.user("Port every module.")], []
        for _ in range(6):
            history += exchange(dialect, "Ported.", "Next.")[1:]
            sizes.append(cut(context, history).tokens)
        assert sizes[-1] < sizes[0] + 100
        assert "Round 4." in dialect.text(summarise.requests[-1].messages)
        assert "Round 0." in context.recall("b1")

    def test_nested_blocks_carry_a_bounded_amount_of_earlier_summaries(self):
        context, history = open_context(strategy="dcp"), [CHAT.user("Port every module.")]
        for n in range(15):
            history += CHAT.step("c", "read", {}, rows(n, 300))
            context.prepare(history)
            assert compress(context, f"Round {n}. {'ported and tested ' * 90}").startswith("Stored")
        assert context.prepare(history).tokens < 3_000
