"""Reads tasks from a PawBench checkout: Markdown files with YAML front matter."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from ctxfold.bench.pawbench.task import PawTask
from ctxfold.core.errors import invalid

DATA = Path("data", "pawbench-v1.0")
FIRST = "T037"
"""The task of the published experiment."""
MOST_TASK_BYTES = 2_000_000

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*\n(.*)", re.DOTALL)
_PYTHON_FENCE = re.compile(r"^```python[ \t]*\n(.*?)^```[ \t]*$", re.DOTALL | re.MULTILINE)
# A fence is matched whole, so that a heading inside one starts no section.
_FENCE_OR_HEADING = re.compile(
    r"^(?P<fence>`{3,})[^`\n]*\n.*?^(?P=fence)`*[ \t]*$|^##[ \t]+(?P<title>[^\n]*)$",
    re.DOTALL | re.MULTILINE,
)


def select(checkout: Path, wanted: Sequence[str] = ()) -> list[str]:
    """Name the code-graded tasks: all of them, or those whose names start as in `wanted`."""
    paths = sorted((checkout / DATA / "tasks").glob("*.md"))
    if not paths:
        raise invalid(f"{checkout} is not a PawBench checkout: it has no {DATA / 'tasks'}/*.md")
    for prefix in wanted:
        if not any(path.stem.startswith(prefix) and _is_code_graded(path) for path in paths):
            raise invalid(f"no code-graded task in {checkout} has a name that starts {prefix!r}")
    chosen = [path for path in paths if path.stem.startswith(tuple(wanted) or "")]
    names = [path.stem for path in chosen if _is_code_graded(path)]
    if not names:
        raise invalid(f"no task in {checkout} has grading_type: automated")
    return sorted(names, key=lambda name: not name.startswith(FIRST))


def load(checkout: Path, name: str) -> PawTask:
    path = checkout / DATA / "tasks" / f"{name}.md"
    header, body = _read(path)
    sections = _sections(body)
    grader = _PYTHON_FENCE.search(sections.get("Automated Checks", ""))
    if not sections.get("Prompt") or not grader:
        raise invalid(f"{path} needs '## Prompt', and a Python fence under '## Automated Checks'")
    seconds, entries = header.get("timeout_seconds"), header.get("workspace_files") or []
    if not isinstance(seconds, int | None) or not isinstance(entries, list):
        raise invalid(f"{path}: timeout_seconds must be a whole number and workspace_files a list")
    files = dict(_workspace_file(entry, path) for entry in entries)
    prompts = [sections["Prompt"]]
    return PawTask(id=name, prompts=prompts, grader=grader[1], files=files, seconds=seconds)


def _is_code_graded(path: Path) -> bool:
    return _read(path)[0].get("grading_type") == "automated"


def _read(path: Path) -> tuple[dict[str, Any], str]:
    try:
        if path.stat().st_size > MOST_TASK_BYTES:
            raise invalid(f"{path} is larger than {MOST_TASK_BYTES:,} bytes")
        parts = _FRONT_MATTER.match(path.read_text(encoding="utf-8-sig"))
        header = yaml.safe_load(parts[1]) if parts else None
    except (OSError, UnicodeError, yaml.YAMLError, RecursionError) as error:
        raise invalid(f"cannot read {path}: {error}") from error
    if not parts or not isinstance(header, dict):
        raise invalid(f"{path} does not start with YAML front matter")
    return header, parts[2]


def _sections(body: str) -> dict[str, str]:
    headings = [match for match in _FENCE_OR_HEADING.finditer(body) if match["title"]]
    ends = [*(heading.start() for heading in headings[1:]), len(body)]
    return {
        heading["title"].strip(): body[heading.end() : end].strip()
        for heading, end in zip(headings, ends, strict=False)
    }


def _workspace_file(entry: object, task: Path) -> tuple[str, str | Path]:
    match entry:
        case {"path": str(destination), "content": str(content)}:
            return _relative(destination, task), content
        case {"source": str(source), "dest": str(destination)}:
            return _relative(destination, task), _asset(_relative(source, task), task)
    raise invalid(f"{task}: each workspace file needs path and content, or source and dest")


def _relative(name: str, task: Path) -> str:
    # Windows rules are the stricter ones: they know both separators, and drives.
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts or not path.parts:
        raise invalid(f"{task}: the workspace file {name!r} is outside its folder")
    return path.as_posix()


def _asset(source: str, task: Path) -> Path:
    assets = (task.parent.parent / "assets").resolve()
    for folder in (assets / task.stem, assets):
        path = (folder / source.removeprefix("assets/")).resolve()
        if path.is_file() and path.is_relative_to(assets):
            return path
    raise invalid(f"{task}: there is no file {source!r} inside {assets}")
