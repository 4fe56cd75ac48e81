"""Where the proxy keeps its conversations. This module needs none of the proxy's libraries."""

from __future__ import annotations

import os
from pathlib import Path

from platformdirs import user_data_path


def default_store() -> Path:
    """Return the path of the proxy's store, which may not exist yet."""
    if chosen := os.environ.get("CTXFOLD_STORE"):
        return Path(chosen).expanduser()
    return user_data_path("ctxfold", appauthor=False) / "agents.db"
