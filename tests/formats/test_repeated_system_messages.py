"""A system message that a later one repeats does not split a fold. Any other stays."""

from support.contexts import cut
from support.dialects import DIALECTS, rows

from ctxfold import Context
from ctxfold.scripted import Reply, ScriptedModel

CLAUDE, MODEL = DIALECTS["anthropic"], "claude-sonnet-5-5"
REMINDER, RULE = CLAUDE.system("Tell the user how it goes."), CLAUDE.system("Use tabs from now on.")


def test_only_the_newest_copy_is_sent():
    history = [CLAUDE.user("Check every shard.")]
    for step in range(40):
        history += CLAUDE.step(f"c{step}", "read", {"shard": step}, rows(f"shard{step}", 40))
        history += [RULE] if step == 2 else [REMINDER] if step % 5 == 0 and step < 30 else []
    context = Context(":memory:", model=MODEL, format="anthropic")

    messages = cut(context, history).messages

    assert [message for message in messages if message["role"] == "system"] == [RULE, REMINDER]
    assert CLAUDE.text(messages).count("[ctxfold, not the user") <= 4
    provider = ScriptedModel(lambda request: Reply(text="Done."))
    body = {"model": MODEL, "max_tokens": 100, "messages": messages}
    assert provider.send("anthropic", body).status == 200
