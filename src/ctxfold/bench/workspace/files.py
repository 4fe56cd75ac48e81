"""The file and Python tools of a trial. They are confined, but this is no OS sandbox."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

import anyio
from anyio.abc import Process

from ctxfold.bench.task import Stage, TaskTool, ToolError

PYTHON_SECONDS = 30
_CONFINED = Path(__file__).with_name("confined.py")
MOST_CHARACTERS = 20_000
"""Of one result. The cap is the tool's, so it is the same in every arm."""
MOST_OUTPUT_BYTES = 1_000_000
_INHERITED = ("PATH", "SYSTEMROOT", "LANG", "LD_LIBRARY_PATH")


class Workspace(Stage):
    def __init__(self, root: Path, python_seconds: float = PYTHON_SECONDS) -> None:
        self._root = root.resolve()
        self._python_seconds = python_seconds
        path = {"path": "Relative to the workspace."}
        python = (
            f"Run Python in the workspace for up to {python_seconds:g} seconds and return what it "
            "prints. It cannot start processes: import a script or use runpy to run it."
        )
        edit = path | {"old": "Text that occurs once.", "new": "What replaces it."}
        search = {"text": "Plain text, in any case."}
        every = [
            TaskTool("list_files", "List every file with its size in bytes.", {}, self._list),
            TaskTool("read_file", "Read a text file.", path, self._read),
            TaskTool(
                "write_file", "Write a text file.", path | {"content": "All of it."}, self._write
            ),
            TaskTool("edit_file", "Replace text in a file.", edit, self._edit),
            TaskTool("search_files", "List the lines that hold a text.", search, self._search),
            TaskTool("run_python", python, {"code": "A whole program."}, self.run_python),
        ]
        self._by_name = {tool.name: tool for tool in every}
        self.tools = self.tools_named("list_files", "read_file", "write_file", "run_python")

    def tools_named(self, *names: str) -> list[TaskTool]:
        return [self._by_name[name] for name in names]

    def lay(self, files: Mapping[str, str | Path]) -> None:
        """Give each named file a text, or the content of another file."""
        for name, source in files.items():
            target = self._root / name
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source.read_bytes() if isinstance(source, Path) else source.encode())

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

    async def _edit(self, path: str, old: str, new: str) -> str:
        with self._inside(path) as target:
            text = target.read_text("utf-8")
            if (count := text.count(old)) != 1:
                raise ToolError(f"the old text occurs {count} times in {path}, not once.")
            target.write_bytes(text.replace(old, new).encode())
            return f"Edited {path}."

    async def _search(self, text: str) -> str:
        hits = [
            f"{path.relative_to(self._root).as_posix()}:{number}: {line}"
            for path in _files(self._root)
            for number, line in enumerate(path.read_text("utf-8", "replace").splitlines(), 1)
            if text.lower() in line.lower()
        ]
        return _capped("\n".join(hits)) or "No line holds that text."

    async def run_python(self, code: str) -> str:
        seconds = self._python_seconds
        printed = await run_script(_CONFINED, cwd=self._root, seconds=seconds, stdin=code)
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


async def run_script(
    script: Path, *arguments: str, cwd: Path, seconds: float, stdin: str = ""
) -> str:
    """Return what the script printed, and how it ended if that was not well."""
    command = [sys.executable, "-I", "-B", "-u", "-X", "utf8", str(script), *arguments]
    environment = {key: os.environ[key] for key in _INHERITED if key in os.environ}
    environment |= dict.fromkeys(("HOME", "USERPROFILE"), str(cwd))
    output, ending = bytearray(), f"[stopped after {seconds:g} seconds]"
    with TemporaryFile() as source:
        source.write(stdin.encode(errors="replace"))
        source.seek(0)
        async with await anyio.open_process(
            command, stdin=source, stderr=subprocess.STDOUT, cwd=cwd, env=environment
        ) as process:
            try:
                with anyio.move_on_after(seconds):
                    ending = await _collect(process, output)
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
    return "\n".join(filter(None, [ending, output.decode(errors="replace")]))


async def _collect(process: Process, output: bytearray) -> str:
    assert process.stdout is not None
    async for chunk in process.stdout:
        output += chunk
        if len(output) > MOST_OUTPUT_BYTES:
            return f"[stopped after {MOST_OUTPUT_BYTES:,} bytes of output]"
    status = await process.wait()
    return f"[exit status {status}]" if status else ""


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
