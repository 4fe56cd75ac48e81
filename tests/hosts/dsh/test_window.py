"""Working past the window, and living beside the host's own compaction."""

import pytest
from support.dsh import EARLY_NATIVE, call, compress_offered, is_summary_request, noise, wait_until

from ctxfold.engine.recall import recall
from ctxfold.policies.blocks import block_states
from ctxfold.scripted import HttpError, Reply

pytestmark = pytest.mark.slow

TASK = "Port the parser, and never touch vendor/."


def refused(dsh):
    return [r for r in dsh.model.requests if r.status == 400 and not is_summary_request(r)]


def test_one_long_prompt_stays_inside_the_window_and_loses_nothing(dsh):
    dsh.model.window = 30_000
    with dsh.host(window=30_000) as session:
        assert session.run(TASK, *dsh.work(60)).final_response == "done"

    assert not refused(dsh)
    assert TASK in dsh.last.text
    surface = dsh.mirror().surface
    assert [recall(surface, f"m{4 + 2 * step}") for step in range(60)] == [
        noise(s) for s in range(60)
    ]


@pytest.mark.parametrize("names_its_window", [True, False])
def test_a_smaller_real_window_is_learned_and_remembered(dsh, names_its_window):
    dsh.summarise = lambda request: HttpError(400, "scripted refusal")
    vague = HttpError(400, "the prompt is over the maximum context length")

    def limited(reply):
        def answer(request):
            if request.prompt_tokens <= 25_000:
                return reply
            dsh.queue.appendleft(answer)
            return vague

        return reply if names_its_window else answer

    dsh.model.window = 25_000 if names_its_window else None
    with dsh.host() as session:
        assert session.run(TASK, *map(limited, dsh.work(40))).final_response == "done"
    learned = len(refused(dsh))
    with dsh.host() as session:
        session.resume().run("Go on.", *map(limited, dsh.work(20, 40)))

    assert 1 <= learned == len(refused(dsh)) <= 3
    assert TASK in dsh.last.text


def test_retries_after_an_overflow_are_bounded(dsh):
    with dsh.host(patches=[{"id": "compaction-basic", "disabled": True}]) as session:
        session.run(TASK, *dsh.work(12))
        dsh.model.window = 100
        assert session.run("More.").finish_reason == "error"

    sizes = [request.prompt_tokens for request in refused(dsh)]
    assert len(sizes) <= 7
    assert sizes == sorted(set(sizes), reverse=True)


def test_a_refusal_that_the_prompt_cannot_explain_leaves_no_ceiling(dsh):
    refusal = HttpError(
        400,
        "This model's maximum context length is 128000 tokens. However, you requested 128600 "
        "tokens (600 in the messages, 128000 in the completion).",
    )
    with dsh.host(patches=[{"id": "compaction-basic", "disabled": True}]) as session:
        assert session.run(TASK, *dsh.work(8), refusal).finish_reason == "error"
        assert session.run("Go on.", *dsh.work(2, 8)).final_response == "done"

    assert all(noise(step) in dsh.last.text for step in range(10))
    assert [model.ceiling for model in dsh.mirror().traffic.accounts.models.values()] == [None]


def test_a_summary_is_asked_on_the_cached_prefix_when_prose_fills_the_window(dsh):
    steps = [Reply(text=noise(n, 80), calls=[dsh.emit_call("ok")]) for n in range(30)]
    with dsh.host(window=30_000) as session:
        session.run(TASK, *steps)
        stats = session.command("/dcp stats")

    asked = [request for request in dsh.model.requests if is_summary_request(request)]
    assert asked
    assert all(request.tool_names == dsh.last.tool_names for request in asked)
    assert "A SUMMARY by the model." in dsh.last.text
    assert f"in {len(dsh.model.requests)} requests" in stats


def test_a_repeated_result_is_shortened_on_arrival_and_recalled_from_the_log(dsh):
    with dsh.host() as session:
        session.run(
            "Go.", dsh.emit(noise(1)), Reply(calls=[dsh.emit_call("x"), dsh.emit_call(noise(1))])
        )
        shortened = dsh.last.results[-1].text
    with dsh.host() as session:
        session.resume().run("Again.", call("recall", ref="m0007"))

    assert "m0007" in shortened
    assert len(shortened) < len(noise(1)) / 10
    assert dsh.last.results[-1].text == noise(1)
    assert not any(event["type"] == "compaction/prune" for event in dsh.events())


def test_a_call_that_copies_a_placeholder_is_refused_before_it_runs(dsh):
    def copy(request):
        return call("write", file_path="copy.txt", content=f"top\n{request.results[-1].text}\n")

    about_us = call("write", file_path="docs.txt", content="[ctxfold: an example; recall m0006]")
    with dsh.host() as session:
        session.run("Go.", dsh.emit(noise(1)), dsh.emit(noise(1)), copy, about_us)

    assert "recall with the ref m0006" in dsh.last.results[-2].text
    assert [path.name for path in dsh.workspace.iterdir()] == ["docs.txt"]


def test_a_nudge_carries_refs_once_and_calls_no_model(dsh):
    with dsh.host(
        {"strategy": "dcp"}, window=40_000, patches=[{"id": "compaction-basic", "disabled": True}]
    ) as session:
        session.run(TASK, *dsh.work(13))

    assert len(dsh.model.requests) == 14
    assert dsh.last.text.count("% full") == 1
    assert '"startRef": "m0003"' in dsh.last.text


@pytest.mark.parametrize("native_loads", ["first", "last"])
def test_native_compaction_absorbs_our_notes_and_the_task_is_said_again(dsh, native_loads):
    patches = [EARLY_NATIVE]
    if native_loads == "last":
        late = {
            **EARLY_NATIVE,
            "id": "late-compaction",
            "name": "@deepseek-ai/dsh-compaction-basic",
        }
        patches = [{"id": "compaction-basic", "disabled": True}, {"insert": [late]}]
    config = {
        "strategy": "dcp",
        "retain_recent_steps": 1,
        "nudge": {"min_ratio": 0.01, "max_ratio": 0.02},
    }
    with dsh.host(config, window=60_000, patches=patches) as session:
        session.run(TASK, *dsh.work(3, lines=100), *compress_offered("ONE"))
        session.command("/dcp decompress b1 --into-context")
        session.run("Next.", *dsh.work(3, 10, lines=100), *compress_offered("TWO"))
        assert "% full" in "".join(request.text for request in dsh.model.requests)
        session.run("On.", *dsh.work(14, 20, lines=100), call("recall", ref="m0004"))
        context = session.command("/dcp context")
        refusal = session.command("/dcp decompress b2 --into-context")

    assert "b1 expanded, b2 absorbed" in context
    assert "b2 is absorbed" in refusal
    assert dsh.last.text.count(TASK) == 1
    assert dsh.last.results[-1].text == noise(0, 100)
    assert block_states(dsh.mirror().surface) == {"b1": "expanded", "b2": "absorbed"}


@pytest.mark.parametrize("allowed", [False, True])
def test_a_native_checkpoint_is_summarised_again_only_if_that_is_allowed(dsh, allowed):
    dsh.summarise = lambda request: Reply(text="NATIVE CHECKPOINT " + noise(99, 300))
    config = {"strategy": "dcp", "retain_recent_steps": 1, "summarize_native_checkpoints": allowed}
    with dsh.host(config, probe={"commandAfterTurn": "/compact"}) as session:
        session.run(TASK, *dsh.work(3))
        wait_until(lambda: any("kind" in entry for entry in dsh.probed()))
        content = [{"startRef": "m0001", "endRef": "m0009", "summary": "AGAIN"}]
        compress = call("compress", topic="t", content=content)
        session.run("Go on.", *dsh.work(2, 10), compress, call("recall", ref="m0004"))

    assert "NATIVE CHECKPOINT" in dsh.model.requests[-3].text
    assert ("NATIVE CHECKPOINT" in dsh.last.text) != allowed
    assert ("the host's own summary and must stay" in dsh.last.text) != allowed
    assert dsh.last.results[-1].text == noise(0)
