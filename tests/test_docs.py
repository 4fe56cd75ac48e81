"""The manual's Python examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from os import environ
from pathlib import Path

import pytest

from ctxfold.scripted import Reply, ScriptedModel

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(examples(page)), "utf-8")
    with ScriptedModel(lambda request: Reply(text="Done.")) as model:
        urls = {f"{name}_BASE_URL": model.base_url for name in ("OPENAI", "ANTHROPIC", "DEEPSEEK")}
        finished = subprocess.run(
            [sys.executable, "page.py"],
            cwd=tmp_path,
            env=environ | urls,
            capture_output=True,
            text=True,
        )

    assert finished.returncode == 0, finished.stderr
    assert all(request.status == 200 for request in model.requests)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))

    assert [target for target in targets if not (page.parent / target).exists()] == []
