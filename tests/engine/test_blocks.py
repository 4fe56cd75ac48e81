import pytest
from support.agent import Agent
from support.dsh import noise

from ctxfold import ContextError
from ctxfold.core.tokens import estimate
from ctxfold.policies.blocks import PRIOR_BLOCK_TOKENS


def test_deep_nesting_stays_within_the_cap_and_carries_an_appendix_once():
    agent = Agent(retain_recent_steps=0)
    agent.say("Rule: no tabs.")
    agent.step("started subagent a1", "subagent")
    for depth in range(40):
        agent.work(3)
        assert agent.compress(f"Level {depth}. " + noise(-depth - 1, 20)).startswith("Stored")

    assert agent.text.count("started subagent a1") == 1
    assert "Level 38." in agent.text
    assert "By ref only, for recall: b" in agent.text
    assert estimate(agent.text) < PRIOR_BLOCK_TOKENS + 800
    assert list(agent.context.stats()["blocks"].values()) == ["consumed"] * 39 + ["active"]
    assert "Level 0." in agent.context.recall("b1")
    assert noise(3, 60) in agent.context.recall("b40")


def test_a_prior_block_that_the_summary_names_is_not_carried():
    agent = Agent(retain_recent_steps=0)
    agent.say("Go.")
    agent.work(2)
    agent.compress("FIRST")
    agent.work(2)

    agent.compress("As b1 said, and more.")

    assert "FIRST" not in agent.text


def test_a_fork_does_not_reuse_a_block_number():
    agent = Agent(retain_recent_steps=0)
    agent.say("Go.")
    agent.work(3)
    agent.compress()
    del agent.history[3:]
    agent.say("Another way.")

    assert " as b2" in agent.compress()
    with pytest.raises(ContextError, match="not a ref"):
        agent.context.recall("b1")


def test_message_mode_takes_one_whole_unit():
    agent = Agent(retain_recent_steps=0, compress={"mode": "message"})
    agent.say("Go.")
    agent.work(3)

    assert agent.compress(startRef="m0004").startswith("Stored m0004-m0005")
    assert "between a call and its result" in agent.compress(startRef="m0003")


def test_range_mode_needs_an_end():
    agent = Agent(retain_recent_steps=0)
    agent.say("Go.")
    agent.work(3)

    assert "endRef is missing" in agent.compress(startRef="m0004")


def test_commands_show_restore_and_compress_a_block_again():
    agent = Agent(retain_recent_steps=0)
    agent.say("Go.")
    agent.work(3)
    originals = list(agent.history)
    agent.compress()
    command = agent.context.command

    assert "b1 (active) stands for m0002-m0007" in command("/dcp show b1")
    assert noise(1, 60) in command("show b1 --raw")
    assert "unchanged" in command("decompress b1")
    assert "b1 active" in command("context")
    assert "1 blocks" in command("stats")
    command("decompress b1 --into-context")
    assert agent.prepare().messages[:7] == originals
    assert "restored by a person" in agent.compress(startRef="m0002", endRef="m0008")
    assert "as b2" in command("recompress b1")
    assert noise(1, 60) not in str(agent.prepare().messages)


@pytest.mark.parametrize(
    "line",
    [
        "nope",
        "show",
        "show b9",
        "manual maybe",
        "sweep last=x",
        "recompress m0001",
        "compress",
        "window",
    ],
)
def test_a_bad_command_is_invalid_input(line):
    agent = Agent()
    agent.say("Go.")

    with pytest.raises(ContextError) as raised:
        agent.context.command(line)

    assert raised.value.code == "invalid_input"


def test_the_compress_command_gives_a_prompt_with_a_range_and_the_focus():
    agent = Agent(retain_recent_steps=0)
    agent.say("Go.")
    agent.work(3)

    prompt = agent.context.command("compress the parser work")

    assert '"startRef": "m0002"' in prompt
    assert "the parser work" in prompt
