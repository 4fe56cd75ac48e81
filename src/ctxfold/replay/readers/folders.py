"""Finds logs: in the folders that a user names, and where agents usually keep them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_config_path

from ctxfold.hosts.dsh.setup import dsh_home
from ctxfold.replay.readers import cline, opencode_storage
from ctxfold.replay.readers.shapes import Damage

LOG_NAME = re.compile(
    r"[^.].*\.(json|jsonl|ndjson)(\.(gz|zst|zstd))?|opencode.*\.db", re.IGNORECASE
)
SIDE_FILE = re.compile(r"agent-.*\.meta\.json|sessions-index\.json")
"""Claude Code keeps these among its logs."""
EDITORS = ("Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf")
CLINE_TASKS = "User/globalStorage/saoudrizwan.claude-dev/tasks"


class Log(NamedTuple):
    path: Path
    """A file, or the folder of one session in opencode's early storage."""
    session: str = ""
    """Which session of opencode's database it is."""
    changed: float = 0

    def __str__(self) -> str:
        return f"{self.path}:{self.session}" if self.session else str(self.path)


def find_logs(path: Path) -> list[Log]:
    """Return the logs in a file, or at any depth in a folder, in order of name."""
    return [log for found in sorted(_candidates(path)) for log in _logs_in(found)]


def usual_places() -> dict[Path, str]:
    """Return the places that exist, each with the name of the agent that keeps its logs there."""

    def home(variable: str, default: str) -> Path:
        return Path(os.environ.get(variable) or default).expanduser()

    opencode = home("XDG_DATA_HOME", "~/.local/share") / "opencode"
    editors = [user_config_path(editor, appauthor=False, roaming=True) for editor in EDITORS]
    editors.append(Path.home() / ".vscode-server" / "data")
    places = {
        home("CLAUDE_CONFIG_DIR", "~/.claude") / "projects": "Claude Code",
        home("CODEX_HOME", "~/.codex") / "sessions": "Codex",
        opencode
        / ("opencode.db" if (opencode / "opencode.db").exists() else "storage"): "opencode",
        home("PI_CODING_AGENT_DIR", "~/.pi/agent") / "sessions": "pi",
        **{
            home("CLINE_DIR", "~/.cline") / "data" / kind: "Cline" for kind in ("tasks", "sessions")
        },
        **{editor / CLINE_TASKS: "Cline" for editor in editors},
        dsh_home() / "sessions": "dsh",
    }
    return {place: agent for place, agent in places.items() if os.access(place, os.R_OK)}


def _candidates(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    unreadable: list[OSError] = []
    for name, folders, files in os.walk(path, onerror=unreadable.append):
        folder = Path(name)
        if opencode_storage.is_session_folder(folder):
            yield folder
        elif opencode_storage.is_storage(folder):
            folders[:] = ["message"]
        else:
            side_files = cline.SIDE_FILES if cline.HISTORY in files else ()
            names = (file for file in files if LOG_NAME.fullmatch(file) and file not in side_files)
            paths = (folder / file for file in names if not SIDE_FILE.fullmatch(file))
            yield from filter(Path.is_file, paths)
    yield from (Path(error.filename) for error in unreadable)


def _logs_in(path: Path) -> list[Log]:
    """What cannot be opened is still a log, so that reading it names the cause."""
    with suppress(OSError, Damage):
        if opencode_storage.is_database(path):
            sessions = opencode_storage.sessions_in(path)
            return [Log(path, session, time) for session, time in sessions] or [Log(path)]
        return [Log(path, changed=path.stat().st_mtime)]
    return [Log(path)]
