"""A request owns its history and its model: bodies, recovery, ceilings and shadow mode."""

import asyncio
import threading
from dataclasses import replace

import pytest
from support.contexts import Summariser, fails_with, open_context
from support.dialects import CHAT, DIALECTS, reading_session, rows

from ctxfold import Context, Profile
from ctxfold.formats.marks import marks_in
from ctxfold.store import SessionLog, open_database

TOO_LONG = RuntimeError("prompt is too long")
CLAUDE = DIALECTS["anthropic"]
NO_FOLDS = {"fold": {"enabled": False}}


class TestManyInFlight:
    def test_each_request_recovers_its_own_history(self):
        context = open_context(window=200_000)
        first = context.prepare(reading_session(steps=20, task="Audit the invoices."))
        second = context.prepare(reading_session(steps=4, task="Translate the manual."))

        again = first.recover(TOO_LONG)

        assert again.messages[0]["content"] == "Audit the invoices."
        assert again.tokens < first.tokens and "manual" in second.messages[0]["content"]

    def test_usage_corrects_the_request_that_it_belongs_to(self):
        context, history = open_context(), reading_session(steps=8)
        large, small = context.prepare(history), context.prepare(history[:3])

        small.record({"prompt_tokens": small.tokens})
        large.record({"prompt_tokens": large.tokens})

        assert context.prepare(history).tokens == large.tokens

    def test_the_context_recovers_its_latest_request_after_that_was_recovered(self):
        context = open_context()
        once = context.prepare(reading_session(steps=20)).recover(TOO_LONG)
        assert context.recover(TOO_LONG).tokens < once.tokens

    def test_tasks_that_share_a_context_get_their_own_messages(self):
        async def run(task):
            request = await context.aprepare(reading_session(steps=9, task=task))
            return (await request.arecover(TOO_LONG)).messages[0]["content"]

        async def run_all():
            return await asyncio.gather(*map(run, tasks))

        context, tasks = open_context(), ["Task A.", "Task B.", "Task C."]
        assert asyncio.run(run_all()) == tasks

    def test_a_discarded_request_costs_nothing(self):
        context = open_context()
        context.prepare(reading_session()).discard()
        assert context.stats()["dollars"]["spent"] == 0


class TestBodies:
    def test_a_body_comes_back_with_only_its_messages_changed(self):
        body = {"model": "deepseek-flash", "seed": 7, "messages": reading_session(steps=2)}
        context = Context(":memory:")

        request = context.prepare_body(body)

        assert request.body == body and request.body is not body
        assert context.profile.name == "deepseek-flash"

    def test_a_given_profile_wins_over_the_name(self):
        body = {"model": "deepseek-flash", "max_tokens": 1_000, "messages": reading_session()}
        assert open_context(window=4_000).prepare_body(body).tokens <= 3_000

    @pytest.mark.parametrize(
        ("format", "body", "cause"),
        [
            ("openai", [], "must be a mapping"),
            ("openai", {"model": "deepseek-flash"}, "messages"),
            ("openai", {"messages": []}, "No model"),
            ("responses", {"model": "gpt-5.5", "input": [], "previous_response_id": "r"}, "all of"),
        ],
    )
    def test_a_body_that_cannot_be_managed_is_refused(self, format, body, cause):
        with fails_with("invalid_input", cause):
            Context(":memory:", format=format).prepare_body(body)

    def test_a_preview_shows_the_edits_and_stores_nothing(self):
        context, history = open_context(window=4_000), reading_session()
        sent = context.prepare_body({"messages": history}).body["messages"]
        before, question = context.stats(), CHAT.user("Give this a title.")

        side = context.preview_body({"messages": [*history, question]})

        assert side["messages"] == [*sent, question] != [*history, question]
        assert (context.stats(), context.history()) == (before, history)

    def test_a_hosted_tools_credentials_are_not_stored(self):
        database = open_database(":memory:")
        tool = {"type": "mcp", "server_label": "crm", "headers": {"X-Key": "key-7731"}}
        context = Context(database, session="s", format="responses")

        context.prepare_body({"model": "gpt-5.5", "input": "Hi.", "tools": [tool]})

        stored = repr(list(SessionLog(database, "s").unread()))
        assert "crm" in stored and "key-7731" not in stored


class TestCeilings:
    def test_a_reply_that_takes_the_whole_window_teaches_nothing(self):
        error = RuntimeError(
            "This model's maximum context length is 100000 tokens. However, you requested "
            "105000 tokens (5000 in the messages, 100000 in the completion)."
        )
        context, history = open_context(), reading_session()
        with fails_with("context_exhausted", "Ask for less output"):
            context.prepare(history[:9]).recover(error)
        assert context.prepare(history).messages == history

    def test_refusals_that_no_request_could_satisfy_leave_no_ceiling(self):
        context = open_context()
        request = context.prepare(reading_session())
        with fails_with("context_exhausted"):
            for _ in range(8):
                request = request.recover(TOO_LONG)
        other = reading_session(steps=20, task="Another task.")
        assert context.prepare(other).messages == other

    @pytest.mark.parametrize("lifted_by", ["time", "requests"])
    def test_a_ceiling_lifts(self, lifted_by):
        now = [0]
        context = open_context(clock=lambda: now[0])
        refused = context.prepare(reading_session())
        lowered = refused.recover(TOO_LONG)
        assert lowered.room < refused.tokens

        now[0] += 4_000 * (lifted_by == "time")
        for _ in range(200 * (lifted_by == "requests")):
            request = context.prepare(reading_session()[:3])
            request.record({"prompt_tokens": request.tokens})

        assert context.prepare(reading_session()).room == refused.room

    def test_a_ceiling_and_a_calibration_belong_to_one_model(self):
        context, history = Context(":memory:"), reading_session(steps=10)
        small = context.prepare(history, model="deepseek-flash")
        error = {"error": {"message": "This model's maximum context length is 8192 tokens."}}
        recovered = small.recover(error)
        recovered.record({"prompt_tokens": 2 * recovered.tokens})

        other = context.prepare(reading_session(steps=10, task="Go."), model="gpt-5.5")

        assert other.room > 200_000 and abs(other.tokens - small.tokens) < 20

    @pytest.mark.parametrize("window", [200_000, 128_000])
    def test_what_a_refusal_hid_stays_in_view_for_another_model(self, window):
        refusing, other = Profile(window=200_000, name="a"), Profile(window=window, name="b")
        context, history = open_context(config=NO_FOLDS), reading_session(steps=20)
        error = RuntimeError("prompt is too long: 21000 tokens > 8000 maximum")
        smaller = context.prepare(history, model=refusing).recover(error)

        assert context.prepare(history, model=other).messages == history
        assert context.prepare(history, model=refusing).messages == smaller.messages != history

    def test_a_size_that_the_prompt_cannot_have_had_binds_only_its_own_request(self):
        context, history = open_context(window=200_000, config=NO_FOLDS), reading_session(steps=20)
        refused = context.prepare(history[:13])
        error = RuntimeError("prompt is too long: 250000 tokens > 200000 maximum")

        assert refused.recover(error).tokens < refused.tokens
        assert context.prepare(history).messages == history

    def test_a_ceiling_that_a_long_reply_caused_does_not_bind_a_short_one(self):
        error = RuntimeError(
            "This model's maximum context length is 100000 tokens. However, you requested "
            "106000 tokens (16000 in the messages, 90000 in the completion)."
        )
        context, history = open_context(), reading_session(steps=16)

        assert context.prepare(history).recover(error).room < 10_000
        assert context.prepare(history, max_output=1_000).room > 90_000

    def test_a_larger_request_in_flight_does_not_raise_a_ceiling(self):
        context = open_context(config=NO_FOLDS)
        small = context.prepare(reading_session(steps=10))
        large = context.prepare(reading_session(steps=30, task="Another task."))

        small.recover(TOO_LONG)

        assert large.recover(TOO_LONG).room < small.tokens


class TestHooks:
    def test_a_hook_may_save_a_note_before_the_reset(self):
        def save_note(transition):
            context.run_tool("notes", {"action": "append", "text": "Shard 3 is bad."})

        context = open_context(window=6_000, strategy="reset", before_transition=save_note)

        assert context.prepare(reading_session()).changes
        assert context.run_tool("notes", {"action": "read"}).count("Shard 3 is bad.") == 1

    @pytest.mark.parametrize("strategy", ["summary", "reset"])
    def test_shadow_mode_runs_no_hook_and_needs_no_summary(self, strategy):
        called, history = [], reading_session(steps=12)
        hooks = dict.fromkeys(["before_transition", "after_transition", "summarize"], called.append)
        context = open_context(window=6_000, strategy=strategy, config={"shadow": True}, **hooks)

        for end in range(1, len(history) + 1, 2):
            assert context.prepare(history[:end]).messages == history[:end]

        assert context.stats()["transitions"] and not called


class TestCallersMarks:
    @pytest.mark.parametrize("adopts", [False, True])
    def test_two_marks_that_we_cannot_see_still_fit(self, adopts):
        context = Context(":memory:", model="claude-sonnet-5-5", format="anthropic")
        mark = {"cache_control": {"type": "ephemeral"}}
        document = {"type": "text", "text": rows("document", 300)} | ({} if adopts else mark)
        history = [{"role": "user", "content": [document, document]}]

        for step in range(6):
            history += CLAUDE.step(f"c{step}", "read", {}, rows(f"shard{step}", 100))
            request = context.prepare(history)
            assert 1 <= len(marks_in(request.messages)) <= 2
            history = request.messages if adopts else history


class TestFallback:
    LARGE, SMALL = Profile(window=500_000), Profile(window=5_000)

    def test_each_model_keeps_its_own_view(self, tmp_path):
        summarise, history = Summariser(), reading_session(steps=30, prose=rows("thought", 25))
        views = {self.LARGE: [], self.SMALL: []}
        for model in [self.LARGE, self.SMALL] * 3:
            history += [CHAT.user("Go on.")]
            with open_context(store=tmp_path / "s.db", model=model, summarize=summarise) as context:
                views[model].append(context.prepare(history, max_output=100))
            assert model is self.SMALL or CHAT.text(history[1:2]) in CHAT.text(
                views[model][-1].messages
            )
            history += CHAT.reply("Done.")

        assert views[self.SMALL][0].changes and views[self.SMALL][-1].tokens < 5_000
        assert [len(request.changes) for request in views[self.SMALL][1:]] == [0, 0]
        first, *_, last = views[self.LARGE]
        assert last.messages[: len(first.messages)] == first.messages

    def test_a_note_that_the_small_model_saved_is_there_for_the_large_one(self):
        context, history = Context(":memory:", strategy="reset"), reading_session(steps=20)
        context.prepare(history, model=self.LARGE)
        assert context.prepare(history, model=self.SMALL).changes
        context.run_tool("notes", {"action": "write", "text": "Shard 3 is bad."})

        assert context.prepare(history, model=self.LARGE).messages == history
        assert context.run_tool("notes", {"action": "read"}) == "Shard 3 is bad."


class TestOtherRefusals:
    def test_refused_reasoning_is_left_out_from_then_on(self):
        history = [CLAUDE.user("Go."), *CLAUDE.reply("Yes.", (), "Hmm.", "sig"), CLAUDE.user("On.")]
        context = open_context(CLAUDE)
        error = RuntimeError("messages.1.content.0: Invalid `signature` in `thinking` block")

        again = context.prepare(history).recover(error)
        history += [*CLAUDE.reply("More.", (), "New thought.", "sig2"), CLAUDE.user("On.")]
        later = context.prepare(history).messages

        assert "Hmm." not in str(again.messages) and "Yes." in str(again.messages)
        assert later[:3] == again.messages and later[3] is history[3]

    def test_a_refusal_that_nothing_would_mend_is_raised_again(self):
        error = RuntimeError("messages.1.content.0: Invalid `signature` in `thinking` block")
        with pytest.raises(RuntimeError, match="signature"):
            open_context(CLAUDE).prepare([CLAUDE.user("Go.")]).recover(error)

    def test_a_413_over_text_gives_a_shorter_request(self):
        request = open_context().prepare(reading_session(steps=20))
        assert request.recover({"status": 413}).tokens < request.tokens

    def test_a_server_that_cuts_prompts_is_named_and_not_believed(self, caplog):
        context, history = open_context(), reading_session(steps=10)
        for end in range(3, len(history) + 1, 2):
            request = context.prepare(history[:end])
            request.record({"prompt_tokens": request.tokens if request.tokens < 6_000 else 3_000})
        assert caplog.text.count("seems to cut prompts") == 1
        assert request.tokens > 9_000


class TestSharedState:
    def test_backoff_lasts_through_reopening(self, tmp_path):
        summarise = Summariser("")
        options = {"store": tmp_path / "s.db", "strategy": "summary", "summarize": summarise}
        for _ in range(30):
            with open_context(window=6_000, **options) as context, fails_with("summary_failed"):
                context.prepare(reading_session())
        assert len(summarise.requests) == 5

    @pytest.mark.parametrize(
        "callback", ["on_event", "clock", "summarize", "before_transition", "after_transition"]
    )
    def test_another_thread_can_use_the_context_during_a_callback(self, callback):
        def call(*arguments):
            if threading.current_thread() is threading.main_thread():
                reader = threading.Thread(target=context.history)
                reader.start()
                reader.join(20)
                blocked.append(reader.is_alive())
            return 0 if callback == "clock" else "A summary."

        blocked, options = [], {"summarize": Summariser(), callback: call}
        context = open_context(window=6_000, strategy="summary", **options)
        context.prepare(reading_session())
        assert blocked and not any(blocked)

    def test_a_store_needs_a_session_name(self, tmp_path):
        with fails_with("invalid_input", "session="):
            Context(tmp_path / "agent.db", model=Profile(window=4_000))
        assert not list(tmp_path.iterdir())

    def test_an_unknown_event_is_named(self):
        database = open_database(":memory:")
        SessionLog(database, "s").append([["hologram", 1]])
        with fails_with("storage_failed", "unknown kind 'hologram'"):
            Context(database, session="s")


class TestShadow:
    def run(self, **options):
        model = replace(Context(":memory:", model="deepseek-flash").profile, window=30_000)
        context = Context(":memory:", model=model, **options)
        history, requests = reading_session(steps=40), []
        for end in range(1, len(history) + 1, 2):
            requests.append(request := context.prepare(history[:end], tools=context.tools))
            previous = requests[-2].tokens if end > 1 else 0
            cached = previous if request.messages == history[:end] else 0
            request.record({"prompt_tokens": request.tokens, "prompt_cache_hit_tokens": cached})
        return context, history, requests

    def test_requests_go_out_unchanged_and_the_saving_is_recorded(self):
        summarise = Summariser()
        context, history, requests = self.run(config={"shadow": True}, summarize=summarise)

        assert requests[-1].messages == history and any(r.changes for r in requests)
        assert (context.tools, context.guidance, summarise.requests) == ([], "", [])
        stats = context.stats()
        assert stats["tokens"]["visible"] < 30_000 < stats["tokens"]["history"]
        assert stats["dollars"]["spent"] == pytest.approx(stats["usage"]["billed"]["dollars"])
        assert stats["dollars"]["spent"] == stats["dollars"]["without_ctxfold"]
        assert stats["dollars"]["spent"] != stats["dollars"]["with_ctxfold"]

    def test_a_request_that_could_not_fit_still_goes_out(self):
        history = [CHAT.system(rows("rule", 400)), CHAT.user("Go.")]
        context = open_context(window=2_000, config={"shadow": True})
        assert context.prepare(history).messages == history

    @pytest.mark.parametrize("mode", ["off", "shadow"])
    def test_the_environment_overrides_the_code(self, mode, monkeypatch):
        monkeypatch.setenv("CTXFOLD_MODE", mode)
        context, history, requests = self.run(config={"shadow": False, "enabled": True})
        assert requests[-1].messages == history
        assert any(r.changes for r in requests) == (mode == "shadow")
        with pytest.raises(RuntimeError):
            context.recover(TOO_LONG)

    def test_an_unknown_mode_is_refused(self, monkeypatch):
        monkeypatch.setenv("CTXFOLD_MODE", "shaddow")
        with fails_with("invalid_input", "CTXFOLD_MODE"):
            open_context()
