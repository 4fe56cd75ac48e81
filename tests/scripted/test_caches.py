"""Each provider's cache, as the scripted model enforces it."""

import pytest

from ctxfold.scripted import Reply, ScriptedModel

LONG = "word " * 4_000
MARK, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
EXPLICIT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


class Provider:
    def __init__(self, protocol, model):
        self.now, self.protocol, self.name = 0, protocol, model
        self.model = ScriptedModel(lambda request: Reply("ok"), clock=lambda: self.now)

    def send(self, *messages, after=0, **body):
        self.now += after
        key = "input" if self.protocol == "responses" else "messages"
        return self.model.send(self.protocol, {"model": self.name, key: messages, **body})

    def user(self, text, mark=None):
        if self.protocol == "bedrock":
            point = [{"cachePoint": mark | {"type": "default"}}] if mark else []
            return {"role": "user", "content": [{"text": text}, *point]}
        if not mark:
            return {"role": "user", "content": text}
        kind = "input_text" if self.protocol == "responses" else "text"
        fields = mark if mark is EXPLICIT else {"cache_control": mark}
        return {"role": "user", "content": [{"type": kind, "text": text, **fields}]}

    def turns(self, count, mark=None):
        """Return that many replies and user messages, with the mark on the last."""
        messages = []
        for n in range(1, count + 1):
            reply = self.user(f"reply {n}") | {"role": "assistant"}
            messages += [reply, self.user(f"turn {n}", mark if n == count else None)]
        return messages


@pytest.fixture(params=["anthropic", "openai", "bedrock"])
def claude(request):
    return Provider(request.param, "claude-sonnet-5-5")


@pytest.fixture(params=["openai", "responses"])
def gpt(request):
    return Provider(request.param, "gpt-6.2-sol")


class TestClaude:
    def test_nothing_is_cached_without_a_mark(self, claude):
        sent = [claude.send(claude.user(LONG)) for _ in range(2)]
        assert [(one.cached_tokens, one.written_tokens) for one in sent] == [(0, 0)] * 2

    def test_a_mark_that_moved_on_finds_the_entry_behind_it(self, claude):
        first = claude.send(claude.user(LONG, MARK))
        second = claude.send(claude.user(LONG), *claude.turns(1, MARK))
        assert first.written_tokens == first.prompt_tokens == second.cached_tokens
        assert second.written_tokens == second.prompt_tokens - first.prompt_tokens

    def test_an_unchanged_prefix_without_an_entry_is_not_read(self, claude):
        claude.send(claude.user(LONG), *claude.turns(2, MARK))
        assert claude.send(claude.user(LONG), *claude.turns(1, MARK)).cached_tokens == 0

    @pytest.mark.parametrize(("turns", "found"), [(9, True), (10, False)])
    def test_a_mark_looks_back_over_twenty_blocks(self, claude, turns, found):
        claude.send(claude.user(LONG, MARK))
        later = claude.send(claude.user(LONG), *claude.turns(turns, MARK))
        assert bool(later.cached_tokens) == found

    @pytest.mark.parametrize(("mark", "life"), [(MARK, 300), (HOUR, 3_600)])
    def test_an_entry_lives_on_from_its_last_use(self, claude, mark, life):
        sent = [claude.send(claude.user(LONG, mark), after=n) for n in (0, life, life, life + 1)]
        assert [bool(one.cached_tokens) for one in sent] == [False, True, True, False]

    def test_writes_are_split_by_lifetime(self, claude):
        sent = claude.send(claude.user(LONG, HOUR), *claude.turns(1, MARK), *claude.turns(1))
        plain, short, long = sent.uncached_tokens
        assert 0 < plain < 50 and 0 < short < 50 and long > 5_000

    def test_a_short_prefix_is_not_cached(self, claude):
        assert claude.send(claude.user("Go.", MARK)).written_tokens == 0

    def test_a_fifth_mark_and_an_hour_after_five_minutes_are_refused(self, claude):
        four = [claude.user(LONG, MARK), *claude.turns(1, MARK) * 3]
        assert claude.send(*four).status == 200
        assert "maximum of 4" in claude.send(*four, *claude.turns(1, MARK)).outcome.message
        late = claude.send(claude.user(LONG, MARK), *claude.turns(1, HOUR))
        assert "must not come after" in late.outcome.message


class TestMessagesApi:
    @pytest.fixture
    def claude(self):
        return Provider("anthropic", "claude-sonnet-5-5")

    def test_the_top_level_mark_is_one_of_the_four(self, claude):
        first = claude.send(claude.user(LONG), cache_control=MARK)
        four = [claude.user(LONG, MARK), *claude.turns(1, MARK) * 3]
        assert claude.send(*four, cache_control=MARK).cached_tokens == first.prompt_tokens
        assert claude.send(*four, *claude.turns(1), cache_control=MARK).status == 400
        assert claude.send(claude.user(LONG, HOUR), cache_control=MARK).status == 400

    @pytest.mark.parametrize("block", [{"type": "text", "text": ""}, {"type": "redacted_thinking"}])
    def test_thinking_and_empty_text_take_no_mark(self, claude, block):
        reply = {"role": "assistant", "content": [block | {"cache_control": MARK}]}
        assert "cannot be set" in claude.send(claude.user("Go."), reply).outcome.message

    def test_parallel_calls_are_one_position(self, claude):
        ids = [f"call_{n}" for n in range(30)]
        calls = [{"type": "tool_use", "id": id, "name": "read", "input": {}} for id in ids]
        results = [{"type": "tool_result", "tool_use_id": id, "content": "ok"} for id in ids]
        step = [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
        claude.send(claude.user(LONG, MARK))
        assert claude.send(claude.user(LONG), *step, cache_control=MARK).cached_tokens

    def test_tools_void_everything_and_tool_choice_voids_the_messages(self, claude):
        system = [{"type": "text", "text": LONG, "cache_control": MARK}]
        first, chosen, retooled = (
            claude.send(claude.user(LONG, MARK), system=system, **change)
            for change in ({}, {"tool_choice": {"type": "none"}}, {"tools": [{"name": "new"}]})
        )
        assert chosen.cached_tokens == pytest.approx(first.prompt_tokens / 2, rel=0.01)
        assert retooled.cached_tokens == 0


class TestGpt:
    def test_the_end_of_each_request_is_cached_for_half_an_hour(self, gpt):
        first = gpt.send(gpt.user(LONG))
        second = gpt.send(gpt.user(LONG), *gpt.turns(20), after=1_800)
        assert second.cached_tokens == first.prompt_tokens
        assert gpt.send(gpt.user(LONG), after=1_801).cached_tokens == 0

    def test_only_a_breakpoint_is_found_from_far_away(self, gpt):
        gpt.send(gpt.user(LONG))
        assert gpt.send(gpt.user(LONG), *gpt.turns(21)).cached_tokens == 0
        assert gpt.send(gpt.user(LONG, EXPLICIT), *gpt.turns(20)[2:] * 2).cached_tokens

    @pytest.mark.parametrize("mark", [None, EXPLICIT])
    def test_a_breakpoint_keeps_the_prefix_before_an_edit(self, gpt, mark):
        gpt.send(gpt.user(LONG, mark), *gpt.turns(2))
        assert bool(gpt.send(gpt.user(LONG), gpt.user("A note.")).cached_tokens) == bool(mark)

    def test_the_options_choose_the_mode_and_the_lifetime(self, gpt):
        unmarked = gpt.send(gpt.user(LONG), prompt_cache_options={"mode": "explicit"})
        long = gpt.send(gpt.user(LONG), prompt_cache_options={"ttl": "12h"})
        assert (unmarked.written_tokens, long.written_long_tokens) == (0, long.prompt_tokens)
        assert gpt.send(gpt.user(LONG), after=40_000).cached_tokens

    def test_a_reply_takes_no_breakpoint(self, gpt):
        reply = gpt.user("Yes.", EXPLICIT) | {"role": "assistant"}
        assert gpt.send(gpt.user(LONG), reply, gpt.user("Go.")).status == 400

    def test_earlier_models_serve_any_prefix_and_take_no_breakpoint(self):
        gpt = Provider("openai", "gpt-5.4")
        first = gpt.send(gpt.user(LONG), *gpt.turns(2))
        read = gpt.send(gpt.user(LONG), gpt.user("A note.")).cached_tokens
        assert (first.written_tokens, read) == (0, 39 * 128)
        assert gpt.send(gpt.user(LONG, EXPLICIT)).status == 400


def test_deepseek_serves_a_shared_prefix_to_the_third_request():
    deepseek = Provider("openai", "deepseek-flash")
    sent = [deepseek.send(deepseek.user(LONG), deepseek.user(end)) for end in "abc"]
    assert [bool(one.cached_tokens) for one in sent] == [False, False, True]
    longer = deepseek.send(deepseek.user(LONG), deepseek.user("a"), *deepseek.turns(50))
    assert longer.cached_tokens == sent[0].prompt_tokens
