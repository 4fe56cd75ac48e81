"""Runs one of this package's scripts in a process that has no keys and little time."""

from __future__ import annotations

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import anyio
from anyio.abc import Process

MOST_OUTPUT_BYTES = 1_000_000
_INHERITED = ("PATH", "SYSTEMROOT", "LANG", "LD_LIBRARY_PATH")


async def run_script(name: str, *arguments: str, cwd: Path, seconds: float, stdin: str = "") -> str:
    """Return what the script printed, and how it ended if that was not well."""
    script = Path(__file__).with_name(name)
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
