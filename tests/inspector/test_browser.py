"""The inspector in Chromium, on a phone's width, with hostile text everywhere."""

import pytest
from support.browser import HOSTILE, assert_sound
from support.inspected import StoredRun, serving

from ctxfold.pages import Saving

pytestmark = pytest.mark.slow
NAME = f"{HOSTILE[:100]}&request=1#/../"


def follow(page, link):
    with page.expect_navigation():
        link.press("Enter")
    assert_sound(page)


def test_a_user_learns_what_was_saved_seen_and_lacked(page, tmp_path):
    StoredRun(file := tmp_path / "agent.db", "short").read(2)
    run = StoredRun(file, NAME, HOSTILE).read(24).look_up("recall", ref="m0009")
    run.look_up("search_history", query=HOSTILE).ask()
    dollars, fold = run.context.stats()["dollars"], run.first_fold()
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))

    with serving(file) as server:
        page.goto(server.url)
        assert_sound(page)
        follow(page, page.get_by_role("link", name=NAME))

        saving = Saving.of(dollars["spent"], dollars["without_ctxfold"])
        assert page.get_by_role("heading", level=1).inner_text() == NAME
        assert page.locator(".figure").all_inner_texts()[::3] == [saving.saved, "1"]
        assert "would not have fitted the window" in page.locator(".notice").inner_text()
        assert page.locator(".plot").first.locator("circle").count() == 2

        recall = page.locator("#recalls details").first
        recall.locator("summary").press("Enter")
        assert recall.locator("pre").text_content() in run.history[8]["content"]
        follow(page, recall.get_by_role("link", name=f"request {fold}"))

        original, seen = page.locator("#focus .pane").all()
        sent = [message["content"] for message in run.sent[fold - 1].messages]
        assert seen.locator("pre").text_content() in sent
        assert HOSTILE in original.inner_text()
        assert f"Since request {fold}, because" in page.locator("#focus").inner_text()
        follow(page, original.get_by_role("link", name="Whole message").first)
        assert page.locator("pre").text_content() == run.history[8]["content"]

        page.get_by_role("searchbox").fill(HOSTILE)
        follow(page, page.get_by_role("searchbox"))
        assert page.locator("mark").first.inner_text() == HOSTILE
        follow(page, page.get_by_role("link", name="Search all conversations"))
        follow(page, page.get_by_role("link", name="whole message").first)
        assert page.locator("section pre").text_content() == run.history[0]["content"]

    assert all(url.startswith(server.url) for url in fetched)


def test_a_page_follows_a_live_run_and_leaves_alone_what_is_being_read(page, tmp_path):
    run = StoredRun(file := tmp_path / "agent.db").read(2)

    with serving(file) as server:
        page.goto(f"{server.url}conversation?name=build")
        run.read(1)
        page.get_by_text("What the model saw in request 3").wait_for()

        page.locator(".stretch summary").last.click()
        run.read(1)
        page.get_by_text("4 requests").wait_for()
        assert page.get_by_text("What the model saw in request 3").is_visible()

        page.locator(".stretch summary").last.click()
        page.get_by_role("heading", level=1).click()
        page.get_by_text("What the model saw in request 4").wait_for()

        plot = page.locator(".plot").first
        plot.click(position={"x": plot.bounding_box()["width"] / 2, "y": 20})
        page.get_by_text("What the model saw in request 2").wait_for()

    page.get_by_text("not updating").wait_for()
