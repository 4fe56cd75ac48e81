import json
import re
import shlex
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from ctxfold.cli import main
from ctxfold.scripted import ScriptedModel


class Bench:
    """Runs `ctxfold bench` in a scratch folder."""

    key = "sk-local-7f3a9c1e5b"

    def __init__(self, folder, servers):
        self.folder = folder
        self._servers = servers

    def __call__(self, arguments, status=0):
        result = CliRunner().invoke(
            main, ["bench", *shlex.split(arguments)], catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    def run(self, arguments="", *, out="out", model="--model scripted", status=0):
        """Run small tasks, and return the report."""
        small = "" if re.search("--pawbench|--task", arguments) else "--seeds 1 --noise 4"
        self.last = self(f"run {model} --out {out} {small} {arguments}", status)
        return self.report(out)

    def report(self, out="out"):
        return json.loads((self.folder / out / "report.json").read_text())

    def serve(self, script, **options):
        """Return a provider that follows `script`, and the options that select it."""
        server = self._servers.enter_context(ScriptedModel(script, **options))
        return server, f"--model openai-api/local/m --base-url {server.base_url} --prices 1,0.1,1,4"


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOCAL_API_KEY", Bench.key)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    with ExitStack() as servers:
        yield Bench(tmp_path, servers)


TASK = """---
id: total
grading_type: automated
timeout_seconds: 60
workspace_files:
- source: assets/T900_total/numbers.txt
  dest: fixtures/numbers.txt
- path: notes.md
  content: "Sum, do not count."
---
## Prompt

Write the total of `fixtures/numbers.txt` to `output/total.txt`. The notes look like this:

```markdown
## A heading inside the prompt
```

## Expected Behavior

SPOILER: the total is 42.

## Automated Checks

```python
from pathlib import Path

## SPOILER: a comment, not a section
def grade(transcript, workspace_path):
    root = Path(workspace_path)
    expected = sum(map(int, (root / "fixtures/numbers.txt").read_text().split()))
    answer = root / "total.txt"
    parts = [part for event in transcript for part in event["message"]["content"]]
    return {
        "total": float(answer.exists() and answer.read_text() == str(expected)),
        "read_notes": any(part.get("arguments") == {"path": "notes.md"} for part in parts),
        "comment": "not a number",
    }
```
"""


@pytest.fixture
def checkout(tmp_path):
    """A folder in PawBench's layout, with one task graded by code and one by a judge."""
    data = tmp_path / "paw/data/pawbench-v1.0"
    (data / "assets/T900_total").mkdir(parents=True)
    (data / "assets/T900_total/numbers.txt").write_text("20\n22\n")
    (data / "tasks").mkdir()
    (data / "tasks/T900_total.md").write_text(TASK)
    (data / "tasks/T001_judged.md").write_text(TASK.replace("automated", "llm_judge"))
    return tmp_path / "paw"
