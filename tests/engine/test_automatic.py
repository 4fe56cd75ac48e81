"""Dedup, error purge, nudges and manual mode."""

from support.agent import Agent
from support.dsh import noise

PURGE = {"purge_errors": {"enabled": True, "turns": 2}}


def nudges(agent):
    return agent.text.count("% full")


def test_dedup_hides_older_copies_and_keeps_the_newest():
    agent = Agent(retain_recent_steps=1)
    agent.say("Go.")
    first = agent.step(noise(0), path="a", limit=9)
    agent.step(noise(0), limit=9, path="a")
    agent.step(noise(0), path="another file")
    agent.step(noise(1), path="a", limit=9)
    agent.work(1)

    assert agent.context.command("sweep").startswith("Swept 1 results")

    agent.prepare()
    assert (agent.text.count(noise(0)), agent.text.count(noise(1))) == (2, 1)
    assert f"recall {first}" in agent.request.messages[2]["content"]
    assert agent.context.recall(first) == noise(0)


def test_dedup_waits_until_it_pays():
    agent = Agent(retain_recent_steps=1)
    agent.say("Go.")
    edits = 0
    for _ in range(64):
        agent.step(noise(0), path="a")
        edits += bool(agent.request.changes)

    assert 1 <= edits <= 8
    assert agent.text.count(noise(0)) < 16


def test_a_sweep_of_the_last_steps_leaves_older_copies_and_protected_tools():
    agent = Agent(
        retain_recent_steps=1, strategies={"deduplication": {"protected_tools": ["poll"]}}
    )
    agent.say("Go.")
    for name in ("read", "read", "read", "poll", "poll"):
        agent.step(noise(0), name)
    agent.work(1)

    assert agent.context.command("sweep last=5").startswith("Swept 1 results")


def test_a_pointer_becomes_a_ref_when_its_copy_is_compressed():
    agent = Agent(retain_recent_steps=1)
    agent.say("Go.")
    first, copy = agent.step(noise(0)), agent.step(noise(0))
    agent.work(1)
    agent.context.command("sweep")
    assert copy in agent.prepare().messages[2]["content"]

    agent.compress(startRef="m0004", endRef="m0006")

    assert copy not in agent.request.messages[2]["content"]
    assert first in agent.request.messages[2]["content"]


def test_purge_is_off_by_default_and_keeps_the_exact_error():
    for strategies, purged in (({}, False), (PURGE, True)):
        agent = Agent(retain_recent_steps=1, strategies=strategies)
        agent.say("Go.")
        agent.step("Error: disk full", "write", failed=True, content=noise(0))
        agent.work(3)

        agent.context.command("sweep")

        assert "Error: disk full" in str(agent.prepare().messages)
        assert (noise(0).split("\n")[0] not in str(agent.request.messages)) == purged


def test_a_nudge_comes_once_for_each_filling_and_never_piles_up():
    agent = Agent(window=20_000, retain_recent_steps=1)
    agent.say("Go.")
    for _ in range(3):
        while not nudges(agent):
            agent.work(1)
        assert agent.request.messages[-1]["content"].count('"startRef"') == 1
        agent.work(12, lines=5)
        assert nudges(agent) == 1
        agent.compress()
        assert nudges(agent) == 0


def test_a_new_nudge_takes_the_place_of_one_still_in_view():
    agent = Agent(window=20_000, retain_recent_steps=1)
    agent.say("Go.")
    while not nudges(agent):
        agent.work(1)
    agent.compress(startRef="m0002", endRef=f"m{len(agent.history) - 3:04d}")
    agent.work(24)

    assert nudges(agent) == 1
    assert "% full" not in str(agent.request.messages[:6])


def test_manual_mode_stops_nudges_and_outlives_a_restart(tmp_path):
    agent = Agent(window=20_000, store=tmp_path / "a.db")
    agent.say("Go.")
    agent.context.command("manual on")
    again = Agent(window=20_000, store=tmp_path / "a.db")
    again.history = again.context.history()

    again.work(34)

    assert again.context.command("manual status") == "Manual mode is on."
    assert nudges(again) == 0
    again.context.command("manual off")
    again.work(1)
    assert nudges(again) == 1


def test_manual_mode_can_stop_the_automatic_strategies_too():
    agent = Agent("auto", manual_mode={"default": True, "automatic_strategies": False})
    agent.say("Go.")
    for _ in range(24):
        agent.step(noise(0))

    assert agent.request.messages == agent.history


def test_a_call_that_copies_a_placeholder_is_caught():
    agent = Agent("auto")
    agent.say("Go.")
    agent.step(noise(0))
    ref = agent.step(noise(0))
    copied = f"def main():\n    {agent.request.messages[-1]['content']}\n"

    assert f"recall with the ref {ref}" in agent.context.check_call("write", {"content": copied})
    assert agent.context.check_call("write", {"content": "[ctxfold: see recall m0005]"}) is None


def test_a_reset_names_the_result_that_it_cleared_unseen():
    agent = Agent("reset", window=6_000)
    agent.say("Go.")
    agent.work(3)

    ref = agent.step(noise(0, 300))

    assert f"last call: recall {ref}." in agent.text
