"""dsh's own compaction waits while ctxfold works, and acts whenever it does not."""

import pytest
from support.dsh import (
    EARLY_NATIVE,
    OLD_SWITCH,
    is_native_summary_request,
    is_summary_request,
    wait_until,
)

from ctxfold.hosts.dsh.installation import install
from ctxfold.scripted import Reply

pytestmark = pytest.mark.slow
WINDOW = 30_000


def native_summaries(dsh):
    return sum(map(is_native_summary_request, dsh.model.requests))


@pytest.mark.parametrize("strategy", ["auto", "summary", "reset"])
def test_it_waits_although_its_threshold_is_lower_than_ours(dsh, strategy):
    dsh.model.window = WINDOW
    with dsh.host({"strategy": strategy}, window=WINDOW, patches=[EARLY_NATIVE]) as session:
        assert session.run("Go.", *dsh.work(18)).final_response == "done"

    assert native_summaries(dsh) == 0
    assert 0.6 * WINDOW < max(request.prompt_tokens for request in dsh.model.requests) <= WINDOW


def test_it_acts_when_our_summary_fails(dsh):
    dsh.summarise = lambda request: Reply(text="NATIVE" * is_native_summary_request(request) + " ")
    with dsh.host({"strategy": "summary"}, window=WINDOW, patches=[EARLY_NATIVE]) as session:
        assert session.run("Go.", *dsh.work(14)).final_response == "done"

    asked = list(filter(is_summary_request, dsh.model.requests))
    assert not is_native_summary_request(asked[0])
    assert "NATIVE" in dsh.last.text


def test_it_is_back_at_once_when_the_plugin_is_disabled_in_a_running_host(dsh):
    patch = dsh.home / "cordis.patch.yml"
    install(patch, "reset")
    with dsh.web(None) as web:
        web.create()
        web.run("Go.", *dsh.work(3))
        patch.write_text(patch.read_text() + "- {id: ctxfold, disabled: true}\n")
        wait_until(lambda: web.command("/dcp help") is None)
        assert web.command("/compact")["kind"] == "success"

    assert native_summaries(dsh) == 1


@pytest.mark.parametrize(
    ("old", "new", "is_mended"),
    [
        ("strategy:", "enabled: false\n        strategy:", True),
        ('"summary"', '"dcp"', True),
        ('python: "', 'python: "/moved', False),
    ],
    ids=["disabled", "dcp", "moved"],
)
def test_an_old_installation_gets_it_back_in_the_very_next_run(dsh, old, new, is_mended):
    patch = dsh.home / "cordis.patch.yml"
    install(patch, "summary")
    patch.write_text(patch.read_text().replace(old, new) + OLD_SWITCH)
    dsh.model.window = WINDOW
    with dsh.host(None, window=WINDOW) as session:
        assert session.run("Go.", *dsh.work(18)).final_response == "done"

    assert native_summaries(dsh) > 0
    assert (OLD_SWITCH not in patch.read_text()) == is_mended
    patch.unlink()
