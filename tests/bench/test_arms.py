from dataclasses import replace

import pytest

from ctxfold.bench.generated.reader import respond
from ctxfold.scripted import Reply, ToolCall


def by_arm(report, figure):
    return {arm["arm"]: arm[figure] for arm in report["arms"]}


@pytest.mark.slow
def test_the_scripted_model_fails_every_family_when_the_arm_drops_everything(bench):
    report = bench.run("--arms off,drop --families all")

    assert by_arm(report, "solved") == {"off": 8, "drop": 0}
    assert by_arm(report, "mean_cuts") == {"off": 0, "drop": 1.5}
    assert report["comparisons"][0]["winner"] == "off"
    assert "The model is scripted" in bench.last.stdout


@pytest.mark.slow
def test_the_strategies_carry_facts_and_rules_over_forced_cuts(bench):
    families = "multihop,constraints,triage,renames"
    report = bench.run(f"--arms summary,reset,auto --families {families} --cuts 2 --noise 12")

    assert by_arm(report, "solved") == {"summary": 4, "reset": 4, "auto": 4}
    for trial in report["trials"]:
        cuts = 3 if trial["family"] in ("triage", "renames") else 2
        assert trial["cuts"] >= cuts
        if trial["arm"] != "auto":
            assert trial["side_requests"] == (cuts if trial["arm"] == "summary" else 0)


def test_pressure_cuts_without_being_forced_and_overflows_the_unmanaged_arm(bench):
    arms = "summary,reset,auto,off"
    report = bench.run(
        f"--arms {arms} --families recall --cut-by pressure --cuts 2 --window 4000 --noise 20"
    )

    assert by_arm(report, "solved") == {"summary": 1, "reset": 1, "auto": 1, "off": 0}
    assert by_arm(report, "failures")["off"] == {"context_exhausted": 1}
    assert all(trial["cuts"] >= 2 for trial in report["trials"] if trial["arm"] != "off")


def test_every_rival_makes_the_forced_cut_and_pays_for_its_summaries(bench):
    arms = "inspect-summary,inspect-trim,inspect-edit,langchain-summary,langchain-edit"
    report = bench.run(f"--arms {arms} --families recall")

    assert [(t["causes"], t["cuts"], t["side_requests"], t["score"]) for t in report["trials"]] == [
        ({"summary": 1}, 1, 1, 1),
        ({"trim": 1}, 1, 0, 0),
        ({"clear": 1}, 1, 0, 0),
        ({"summary": 1}, 1, 1, 1),
        ({"clear": 1}, 1, 0, 0),
    ]


def test_an_arm_carries_settings_and_is_not_ranked_if_it_never_acted(bench):
    idle = "inspect-edit:keep_tool_uses=3"
    report = bench.run(f"--arms off,{idle},reset:tools.prefix=my_ --families recall")

    assert report["never_acted"] == [idle]
    assert [(c["arm"], c["against"]) for c in report["comparisons"]] == [
        ("off", "reset:tools.prefix=my_")
    ]
    assert bench.last.stdout.split("\n\n")[1].startswith(f"> The arm {idle} never acted")
    assert report["trials"][2]["score"] == 0, "the scripted model knows no my_search_history"


def test_every_arm_is_sent_with_the_marks_that_claudes_cache_needs(bench, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", bench.key)
    server, _ = bench.serve(respond)
    model = f"--model anthropic/claude-sonnet-5-5 --base-url {server.base_url}"
    pages = "--families recall --cut-by pressure --noise 30 --window 100000 --trigger 9000"

    report = bench.run(
        f"--arms off,auto,langchain-edit {pages} --requests 30 --tokens 999999", model=model
    )

    assert all("cache_control" in str(request.body) for request in server.requests)
    assert min(by_arm(report, "cache_share").values()) > 0.6
    assert by_arm(report, "cache_share")["off"] > 0.8


def test_the_summary_is_written_before_the_question_and_replaces_the_page(bench):
    server, model = bench.serve(respond)

    report = bench.run("--arms summary --families delayed-query", model=model)

    *before, question = server.requests
    assert not any("Question:" in request.text for request in before)
    assert "no errors, trace" in before[-1].text
    assert "no errors, trace" not in question.text
    assert question.turns[-1].text.startswith("Question:")
    assert report["trials"][0]["tokens"] == sum(
        request.prompt_tokens + request.outcome.tokens for request in server.requests
    )


def test_a_call_that_makes_no_sense_is_explained_and_the_trial_goes_on(bench):
    nonsense = Reply(calls=[ToolCall("shell", {}), ToolCall("submit", {"item": 3})])
    server, model = bench.serve(lambda r: respond(r) if r.index else nonsense)

    report = bench.run("--arms off --families triage", model=model)

    assert [result.text for result in server.requests[1].results] == [
        "Error: there is no tool called shell. The tools are observe, submit.",
        "Error: submit needs a string for item and value.",
    ]
    assert report["trials"][0]["score"] == 1


@pytest.mark.parametrize("model", ["anthropic/claude-sonnet-5-5", "deepseek/deepseek-flash"])
def test_other_providers_accept_every_request_with_its_reasoning(bench, monkeypatch, model):
    monkeypatch.setenv(f"{model.partition('/')[0].upper()}_API_KEY", bench.key)
    server, _ = bench.serve(lambda r: replace(respond(r), thinking="Hm."), require_reasoning=True)

    options = f"--model {model} --base-url {server.base_url}"
    report = bench.run("--arms summary,reset --families recall", model=options)

    assert by_arm(report, "solved") == {"summary": 1, "reset": 1}
    assert {request.status for request in server.requests} == {200}
    assert any(turn.thinking == "Hm." for request in server.requests for turn in request.turns)
