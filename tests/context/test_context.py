"""`Context` as callers use it: bad input, budgets, cancellation, overflow, async and models."""

import asyncio
import json
import threading
from types import SimpleNamespace

import pytest
from support.contexts import Summariser, compress, cut, fails_with, open_context
from support.dialects import CHAT, DIALECTS, reading_session, rows

from ctxfold import Context, Profile, Summary
from ctxfold.core.tokens import estimate

CALL = {"id": "c", "type": "function", "function": {"name": "read", "arguments": "{}"}}
CIRCULAR = {"role": "user", "content": []}
CIRCULAR["content"].append(CIRCULAR)


def talkative(steps=30):
    return reading_session(steps=steps, lines=1, prose=rows("thought", 25))


class TestBadInput:
    @pytest.mark.parametrize(
        ("format", "message", "cause"),
        [
            ("openai", "hello", "must be an object, not str"),
            ("openai", None, "must be an object"),
            ("openai", {"content": "x"}, "role is missing"),
            ("openai", {"role": "robot", "content": "x"}, "not 'robot'"),
            ("openai", {"role": ["user"], "content": "x"}, "role must be text"),
            ("openai", {"role": "user"}, "content is missing"),
            ("openai", {"role": "user", "content": 7}, "not int"),
            ("openai", {"role": "user", "content": ["x"]}, r"content\[0\] must be an object"),
            ("openai", {"role": "user", "content": [{"type": "text"}]}, "text is missing"),
            ("openai", {"role": "user", "content": "x", "at": object()}, "not a JSON value"),
            ("openai", {"role": "tool", "content": "x"}, "tool_call_id is missing"),
            ("openai", {"role": "assistant", "tool_calls": CALL}, "must be a list"),
            ("openai", {"role": "assistant", "tool_calls": [{"id": "c"}]}, "with a function"),
            ("openai", {"role": "assistant", "tool_calls": [CALL | {"id": 1}]}, "id must be text"),
            ("openai", {"role": "user", "content": [{"type": "tool_result"}]}, "anthropic"),
            ("openai", {"type": "function_call"}, "responses"),
            ("openai", CIRCULAR, "contains itself"),
            ("anthropic", {"role": "tool", "content": "x"}, "openai"),
            ("anthropic", {"role": "user", "content": None}, "text or a list"),
            ("anthropic", {"role": "user", "content": [{"type": "tool_use"}]}, "cannot hold"),
            ("anthropic", {"role": "user", "content": [{"type": "tool_result"}]}, "tool_use_id"),
            ("responses", {"type": "function_call", "name": "read"}, "call_id is missing"),
            ("responses", {"type": "function_call_output", "call_id": "c", "output": 1}, "output"),
        ],
    )
    def test_a_malformed_message_is_named_and_nothing_is_stored(self, format, message, cause):
        dialect = DIALECTS[format]
        context, history = open_context(dialect), [dialect.system("S"), dialect.user("Hi.")]
        context.save(history)
        before = context.stats()
        for call in (context.prepare, context.save):
            with fails_with("invalid_input", rf"history\[3\].*{cause}"):
                call([*history, dialect.user("New."), message])
        assert (context.history(), context.stats()) == (history, before)
        assert context.prepare(history).messages == history

    @pytest.mark.parametrize(
        ("options", "cause"),
        [
            ({"model": "no-such-model"}, r"Profile\(window="),
            ({"format": "cohere"}, "format must be one of"),
            ({"strategy": "sumary"}, "strategy must be one of"),
            ({"session": ""}, "session must be"),
            ({"session": "a\nb"}, "printable"),
            ({"summarize": "gpt"}, "must be functions"),
            ({"config": {"retain_recent_step": 1}}, "retain_recent_steps"),
        ],
    )
    def test_a_bad_option_is_refused_before_a_store_is_made(self, options, cause, tmp_path):
        with fails_with("invalid_input", cause):
            Context(
                tmp_path / "agent.db", **{"session": "s", "model": Profile(window=4_000)} | options
            )
        assert not list(tmp_path.iterdir())

    @pytest.mark.parametrize(
        "call",
        [
            lambda context: context.prepare("Hi."),
            lambda context: context.prepare([], max_output=0),
            lambda context: context.prepare([], tools=[print]),
            lambda context: context.prepare([]).record({"tokens": 5}),
            lambda context: context.prepare([]).record({"prompt_tokens": -5}),
            lambda context: context.recall("m0001"),
            lambda context: context.recall(7),
            lambda context: context.restore("b1"),
            lambda context: context.search(" "),
            lambda context: context.run_tool("bash", {}),
            lambda context: context.recover(RuntimeError("prompt is too long")),
        ],
    )
    def test_a_bad_call_is_invalid_input(self, call):
        with fails_with("invalid_input"):
            call(open_context())

    @pytest.mark.parametrize("strategy", ["auto", "dcp", "summary", "reset", "off"])
    def test_an_empty_history_is_no_error(self, strategy):
        context = open_context(strategy=strategy, summarize=Summariser())
        assert cut(context, []).messages == []
        assert all(context.run_tool(name) for name in context.tool_names)


class TestHistory:
    def test_a_message_changed_in_place_is_noticed(self):
        context, history = open_context(), reading_session(steps=2)
        context.prepare(history)
        history[1]["tool_calls"][0]["function"]["arguments"] = '{"path": "other"}'
        context.prepare(history)
        assert context.history() == history

    def test_what_history_returns_is_the_callers_to_change(self):
        context, history = open_context(), reading_session(steps=2)
        context.save(history)
        context.history()[1]["tool_calls"].clear()
        assert context.history() == history

    def test_a_new_system_prompt_and_new_ids_keep_the_summary(self):
        summarise, history = Summariser(), reading_session()
        context = open_context(summarize=summarise)
        cut(context, [CHAT.system("It is Monday."), *history])
        renamed = [message | {"id": f"run2-{n}"} for n, message in enumerate(history)]
        messages = context.prepare([CHAT.system("It is Tuesday."), *renamed]).messages
        assert messages[0]["content"] == "It is Tuesday."
        assert "The shards were read." in CHAT.text(messages)
        assert len(summarise.requests) == 1

    def test_off_sends_even_a_broken_history_as_it_is(self):
        history = reading_session()[:-1]
        assert open_context(window=1_000, strategy="off").prepare(history).messages == history

    def test_a_tool_can_be_told_which_fork_it_serves(self):
        context, mine = open_context(), reading_session(steps=1)
        context.save([*mine, CHAT.user("The other fork's secret.")])
        assert "m0004" not in context.run_tool("search_history", {"query": "secret"}, history=mine)

    def test_a_caller_that_slides_its_own_window_is_told_and_not_charged(self, caplog, tmp_path):
        def prepare(history):
            options = {"store": tmp_path / "agent.db", "summarize": summarise}
            with open_context(window=6_000, **options) as context:
                assert context.prepare(history).tokens < 6_000

        summarise, (task, *steps) = Summariser(), talkative(steps=90)
        asked = []
        for start in range(0, 30, 2):
            prepare([task, *steps[start : start + 48]])
            asked.append(len(summarise.requests))
        assert 0 < asked[0] < asked[1] == asked[-1]
        assert "Pass the whole history" in caplog.text
        for end in range(80, len(steps), 4):
            prepare([task, *steps[28:end]])
        assert len(summarise.requests) > asked[-1]

    def test_each_change_is_reported_and_a_failing_listener_does_no_harm(self):
        told = []
        listener = lambda change: told.append(change) or 1 / 0  # noqa: E731
        context = open_context(window=4_000, session="build", on_event=listener)
        changes = context.prepare(reading_session()).changes
        assert [(c.session, c.ref) for c in told] == [("build", c.ref) for c in changes] != []

    @pytest.mark.parametrize(
        ("query", "ref"),
        [
            ("许可证", "m0003"),
            ("QX-4711", "m0005"),
            ("What was the quota of tenant heron?", "m0005"),
        ],
    )
    def test_search_finds_any_script_and_a_questions_rare_words(self, query, ref):
        history = [
            CHAT.user("What was the task?"),
            *CHAT.step("a", "read", {}, "İ" * 300 + "缺少许可证文件"),
        ]
        history += CHAT.step("b", "read", {}, rows("the", 90) + "heron quota: qx-4711\n")
        context = open_context()
        context.save(history + reading_session()[1:])
        best = context.search(query)[0]
        assert best.ref == ref
        assert "许可证" in best.excerpt or "qx-4711" in best.excerpt
        assert context.recall(ref)[best.offset :].startswith(best.excerpt)


class TestModels:
    def test_a_known_model_has_its_window_and_prices(self):
        profile = Context(":memory:", model="claude-sonnet-5-5").profile
        assert profile.window >= 200_000
        assert profile.cache_read < profile.input < profile.cache_write < profile.output
        assert profile.binds_reasoning

    def test_the_tools_and_guidance_are_small(self, dialect):
        context = open_context(dialect)
        assert estimate(context.guidance + json.dumps(context.tools)) <= 600


class TestBudgets:
    def test_a_call_without_usage_stays_estimated_and_usage_counts_once(self):
        context, history = open_context(), reading_session(steps=1)
        context.prepare(history).record(None)
        request = context.prepare(history)
        for _ in range(2):
            request.record({"prompt_tokens": 1_000, "completion_tokens": 100})
        usage = context.stats()["usage"]
        assert (usage["estimated"]["requests"], usage["billed"]["requests"]) == (1, 1)
        assert usage["billed"]["dollars"] == pytest.approx(0.0014)

    @pytest.mark.parametrize("budget", [{"requests": 2}, {"tokens": 3_500}, {"dollars": 0.0035}])
    def test_a_budget_holds_across_a_restart_and_the_messages_are_kept(self, budget, store):
        history, config = reading_session(steps=1), {"budget": budget}
        for _ in range(2):
            with open_context(store=store, config=config) as context:
                context.prepare(history)
        with open_context(store=store, config=config) as context:
            with fails_with("budget_exhausted", f"budget.{next(iter(budget))}"):
                context.prepare([*history, CHAT.user("More.")])
            assert context.history()[-1] == CHAT.user("More.")

    def test_summaries_and_their_failed_attempts_count(self):
        summarise = Summariser(OSError(), Summary("Done.", {"prompt_tokens": 7_000}))
        config = {"budget": {"requests": 2}}
        context = open_context(strategy="summary", summarize=summarise, config=config)
        with fails_with("budget_exhausted"):
            cut(context, reading_session())
        stats = context.stats()
        assert stats["usage"]["summary_requests"] == 2
        assert stats["usage"]["billed"]["prompt_tokens"] == 7_000
        assert stats["blocks"] == {"b1": "active"}

    def test_a_summary_beyond_the_budget_is_not_sent(self):
        summarise, config = Summariser(), {"budget": {"tokens": 5_000}}
        context = open_context(strategy="summary", summarize=summarise, config=config)
        with fails_with("budget_exhausted", "summary"):
            cut(context, reading_session())
        assert not summarise.requests


class TestOverflow:
    @pytest.mark.parametrize(
        "error",
        [
            RuntimeError("This model's maximum context length is 6000 tokens. However, ..."),
            {"error": {"code": "context_length_exceeded"}},
            {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}},
            {"error": {"message": "prompt is too long: 9000 tokens > 6000 maximum"}},
            {"error": {"type": "exceed_context_size_error"}},
            SimpleNamespace(stop_reason="model_context_window_exceeded"),
        ],
    )
    def test_a_refusal_gives_a_smaller_request_and_is_remembered(self, error, tmp_path):
        history = reading_session(steps=20)
        with open_context(store=tmp_path / "agent.db") as context:
            refused = context.prepare(history[:17]).tokens
            assert context.recover(error).tokens < refused
        with open_context(store=tmp_path / "agent.db") as context:
            assert context.prepare(history).tokens < refused

    def test_any_other_failure_is_passed_on(self):
        context = open_context()
        context.prepare(reading_session())
        with pytest.raises(ConnectionError):
            context.recover(ConnectionError("rate limit reached for tokens per minute"))
        with fails_with("provider_failed", "overloaded"):
            context.recover({"error": {"type": "overloaded_error"}})
        with fails_with("output_limit"):
            context.recover(SimpleNamespace(stop_reason="max_tokens"))

    @pytest.mark.parametrize("strategy", ["auto", "dcp", "summary", "reset"])
    def test_a_provider_that_refuses_everything_ends_in_one_error(self, strategy):
        context = open_context(strategy=strategy, summarize=Summariser())
        context.prepare(reading_session())
        with fails_with("context_exhausted"):
            for _ in range(8):
                context.recover(RuntimeError("prompt is too long"))

    def test_the_callers_output_limit_is_kept_free(self):
        request = open_context(window=10_000).prepare(reading_session(), max_output=6_000)
        assert request.tokens <= 4_000


class TestCancellationAndAsync:
    @pytest.mark.parametrize("strategy", ["auto", "summary"])
    def test_cancel_ends_a_summary_with_no_retry_and_no_refund(self, strategy):
        def summarise(request):
            context.cancel()
            raise ConnectionError

        context = open_context(strategy=strategy, summarize=summarise)
        for _ in range(2):
            with fails_with("cancelled"):
                cut(context, reading_session())
        stats = context.stats()
        assert stats["usage"]["estimated"]["requests"] == 1
        assert [transition["outcome"] for transition in stats["transitions"]] == ["cancelled"]

    def test_an_interrupt_is_not_retried_and_the_context_stays_usable(self):
        summarise, history = Summariser(KeyboardInterrupt(), "Done."), reading_session()
        context = open_context(summarize=summarise)
        with pytest.raises(KeyboardInterrupt):
            cut(context, history)
        assert len(summarise.requests) == 1
        assert "Done." in CHAT.text(context.prepare(history).messages)

    def test_sync_and_async_callers_and_summarisers_agree(self):
        async def summarise(request):
            await asyncio.sleep(0)
            return "The shards were read."

        async def requests():
            for summariser in (summarise, Summariser()):
                yield await open_context(window=6_000, summarize=summariser).aprepare(talkative())
                yield open_context(window=6_000, summarize=summariser).prepare(talkative())

        async def collect():
            return [request.messages async for request in requests()]

        first, *others = asyncio.run(collect())
        assert "The shards were read." in CHAT.text(first)
        assert others == [first] * 3

    @pytest.mark.parametrize("during", ["the summary", "our own work"])
    def test_a_cancelled_task_closes_its_transition(self, during):
        reached, cancelled = threading.Event(), threading.Event()

        async def summarise(request):
            reached.set()
            await asyncio.Event().wait()

        def clock():
            if during == "our own work":
                reached.set()
                cancelled.wait(10)
            return 0

        async def run():
            task = asyncio.create_task(context.aprepare(talkative()))
            await asyncio.to_thread(reached.wait, 10)
            task.cancel()
            cancelled.set()
            with pytest.raises(asyncio.CancelledError):
                await task

        context = open_context(window=6_000, summarize=summarise, clock=clock)
        asyncio.run(run())
        stats = context.stats()
        assert [(t["outcome"], t["closed"]) for t in stats["transitions"]] == [("cancelled", True)]
        assert stats["status"]["pending_calls"] == []
        assert context.history() == talkative()

    def test_a_context_is_usable_while_its_summariser_runs(self):
        async def summarise(request):
            assert await asyncio.to_thread(context.recall, "m0001") == "Check every shard."
            return "Done."

        context = open_context(window=6_000, summarize=summarise)
        assert "Done." in CHAT.text(asyncio.run(context.aprepare(talkative())).messages)

    def test_a_block_gets_no_number_that_a_fork_has_used(self):
        context, history = open_context(), reading_session(steps=4)
        for fork in (history, history[:5]):
            context.prepare(fork)
            answer = compress(context)
        assert " as b2:" in answer
