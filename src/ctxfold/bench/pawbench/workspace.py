"""The file and Python tools of a PawBench trial. They are confined, but this is no OS sandbox."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ctxfold.bench.pawbench.process import run_script
from ctxfold.bench.task import Tool, ToolError

PYTHON_SECONDS = 30
MOST_CHARACTERS = 20_000
"""Of one result. The cap is the tool's, so it is the same in every arm."""


class Workspace:
    def __init__(self, root: Path, python_seconds: float = PYTHON_SECONDS) -> None:
        self._root = root.resolve()
        self._python_seconds = python_seconds
        path = {"path": "Relative to the workspace."}
        python = (
            f"Run Python in the workspace for up to {python_seconds:g} seconds and return what it "
            "prints. It cannot start processes: import a script or use runpy to run it."
        )
        self.tools = [
            Tool("list_files", "List every file with its size in bytes.", {}, self._list),
            Tool("read_file", "Read a text file.", path, self._read),
            Tool("write_file", "Write a text file.", path | {"content": "All of it."}, self._write),
            Tool("run_python", python, {"code": "A whole program."}, self._python),
        ]

    def begin(self, phase: int) -> None:
        """A PawBench task has one phase, and it is staged from the start."""

    async def _list(self) -> str:
        lines = [
            f"{path.relative_to(self._root).as_posix()} {path.stat().st_size}"
            for path in _files(self._root)
        ]
        return _capped("\n".join(lines)) or "The workspace is empty."

    async def _read(self, path: str) -> str:
        with self._inside(path) as target, target.open(encoding="utf-8", errors="replace") as file:
            return _capped(file.read(MOST_CHARACTERS + 1)) or "The file is empty."

    async def _write(self, path: str, content: str) -> str:
        with self._inside(path) as target:
            data = content.encode()
            target.parent.mkdir(parents=True, exist_ok=True)
            return f"Wrote {target.write_bytes(data)} bytes to {path}."

    async def _python(self, code: str) -> str:
        seconds = self._python_seconds
        printed = await run_script("confined.py", cwd=self._root, seconds=seconds, stdin=code)
        return _capped(printed) or "It printed nothing."

    @contextmanager
    def _inside(self, path: str) -> Iterator[Path]:
        try:
            target = (self._root / path).resolve()
            if not target.is_relative_to(self._root):
                raise ToolError(f"{path} is outside the workspace.")
            yield target
        except OSError as error:
            raise ToolError(f"{path}: {error.strerror}.") from error
        except ValueError as error:
            raise ToolError(f"{path!r}: {error}.") from error


def copy_files(source: Path, destination: Path, *, keep: Collection[str] = ()) -> None:
    """Lay the files under `source` over `destination`, leaving out links, which could lead out."""
    destination.mkdir(parents=True, exist_ok=True)
    for path in _files(source):
        name = path.relative_to(source).as_posix()
        target = destination / name
        if not (name in keep or target.is_dir() or any(map(Path.is_file, target.parents))):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)


def save_workspace(workspace: Path, destination: Path) -> None:
    """Keep a copy of any files for the audit, in place of an earlier attempt's."""
    if destination.exists():
        shutil.rmtree(destination)
    if _files(workspace):
        copy_files(workspace, destination)


def _files(root: Path) -> list[Path]:
    if root.is_symlink():
        return []
    return sorted(path for path in root.rglob("*") if path.is_file() and not path.is_symlink())


def _capped(text: str) -> str:
    if len(text) <= MOST_CHARACTERS:
        return text
    return f"{text[:MOST_CHARACTERS]}\n[cut at {MOST_CHARACTERS:,} characters; print a part]"
