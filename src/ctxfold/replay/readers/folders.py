"""Finds the files in a folder that may be logs."""

from __future__ import annotations

import re
from pathlib import Path

LOG_NAME = re.compile(r"[^.].*\.(json|jsonl|ndjson)(\.(gz|zst|zstd))?", re.IGNORECASE)


def find_logs(folder: Path) -> list[Path]:
    """Return the JSON and JSONL files at any depth, compressed or not, in order of name."""
    return sorted(p for p in folder.rglob("*") if LOG_NAME.fullmatch(p.name) and p.is_file())
