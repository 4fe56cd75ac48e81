"""Reads the logs that dsh keeps on disk."""

from __future__ import annotations

import json
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path

import zstandard

from ctxfold.core.items import Json


def find_logs(home: Path) -> list[Path]:
    """Return every log, but not the temporary file from which the host makes a new one."""
    paths = (home / "sessions").glob("*/*/session.v4.jsonl*")
    return sorted(path for path in paths if path.suffix in (".jsonl", ".zstd"))


def read_log(path: Path) -> Iterator[Json]:
    """Yield the header, then each event. A last line that is still being written is left out."""
    with path.open("rb") as file:
        lines = file
        if path.suffix == ".zstd":
            frames = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            lines = BufferedReader(frames)
        yield from (json.loads(line) for line in lines if line.endswith(b"\n"))
