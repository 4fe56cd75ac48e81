"""The bundle as `dsh plugin add` installs it, and what the web page shows in a real browser."""

import json
import re
from pathlib import Path

import pytest
from support.browser import HOSTILE
from support.dsh import PAGE_FIX, wait_until

from ctxfold.hosts.dsh.installation import install
from ctxfold.hosts.dsh.launch import bundled_dsh, write_patches

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[3]


def add_bundle(dsh, profile):
    """Pack the repository first, as pnpm does for a git address, so that only `files` is there."""
    dsh.use_npm_programs()
    archive = str(dsh.workspace.parent / "ctxfold.tgz")
    packed = dsh.run("pnpm", "--dir", str(ROOT), "pack", "--out", archive)
    assert packed.returncode == 0, packed.stdout
    added = dsh.run(*bundled_dsh(), "plugin", "--profile", profile, "add", archive, "--offline")
    assert added.returncode == 0, added.stdout + added.stderr


def open_conversation(page, web, title):
    page.set_viewport_size({"width": 1200, "height": 900})
    page.goto(web.url)
    page.get_by_role("button", name="Continue").click()
    page.get_by_role("treeitem", name="Ungrouped").click()
    page.get_by_role("treeitem", name=title).click()


def type_message(page, text):
    page.get_by_role("textbox", name="Message").fill(text)
    page.get_by_role("button", name="Send message").click()


def test_the_bundle_is_listed_and_shows_folds_and_a_spent_budget(dsh, page):
    add_bundle(dsh, "web")
    settings = [{"id": "ctxfold", "config": {"budget": {"requests": 15}}}]
    (dsh.home / "cordis.patch.yml").write_text(json.dumps(settings))
    with dsh.web(None, window=30_000, patches=[PAGE_FIX]) as web:
        web.create()
        web.run("Read it all.", *dsh.work(14))
        open_conversation(page, web, "Read it all")

        page.get_by_role("button", name="Completed in").click()
        page.get_by_role("button", name="Called tools").click()
        page.get_by_text(re.compile(r"ctxfold: folded about [\d,]+ tokens")).first.wait_for()

        type_message(page, "One more thing.")
        page.get_by_text("budget.requests is 15").wait_for()
        page.reload()
        page.get_by_text("One more thing.").first.wait_for()

        page.get_by_role("button", name="Plugins").click()
        page.get_by_text("Keeps a long conversation small and cheap").first.wait_for()

    assert len(dsh.model.requests) == 15
    assert "folded about" not in dsh.last.text
    assert not list(dsh.home.glob("profiles/web/node_modules/**/@deepseek-ai"))


def test_a_typo_in_a_running_host_is_shown_and_the_message_goes_through(dsh, page):
    patch = dsh.home / "cordis.patch.yml"
    install(patch, "auto")
    healthy = patch.read_text()
    with dsh.web(None, patches=[PAGE_FIX]) as web:
        web.create()
        web.run("First message.")
        patch.write_text(f"{healthy}        {json.dumps(HOSTILE)}: 3\n")
        wait_until(lambda: "not started" in str(web.command("/dcp help")))
        open_conversation(page, web, "First message")

        type_message(page, "Second message.")
        page.get_by_role("alert").filter(has_text="not started: Unknown setting").wait_for()
        web.wait(2)
        assert page.locator("#injected").count() == 0
        assert "Second message." in dsh.last.text
        assert "Unknown setting" not in dsh.last.text

        patch.write_text(healthy)
        wait_until(lambda: "/dcp sweep" in str(web.command("/dcp help")))


def test_the_bundle_finds_the_command_or_says_how_to_get_it(dsh):
    add_bundle(dsh, "headless")
    headless = [*bundled_dsh(), "headless", "--patch", str(write_patches(dsh.home, None)), "Go."]

    assert dsh.run(*headless).stderr == ""
    assert "recall" in dsh.last.tool_names
    assert "plugin --profile headless remove" in dsh.ctxfold("dsh", "uninstall").stdout

    finished = dsh.run(*headless, PATH="")
    assert finished.stdout.strip() == "done"
    assert "recall" not in dsh.last.tool_names
    source = Path(re.search(r'pipx install --force "(.+)"', finished.stderr)[1])
    needed = ("pyproject.toml", "README.md", "LICENSE", "NOTICE", "src/ctxfold/cli/dsh.py")
    assert [name for name in needed if not (source / name).exists()] == []
