"""Note files under `reset`: they belong to the conversation, and only the agent writes them."""

from __future__ import annotations

from ctxfold.core import limits
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Remember
from ctxfold.core.errors import Refused
from ctxfold.core.surface import Surface

_FILE = "file:"
HINT_BYTES = 4_000
DEFAULT_PATH = "notes.md"


def files(surface: Surface) -> dict[str, str]:
    """Return each note by its path, the most recently written last."""
    return {k[len(_FILE) :]: text for k, text in surface.memory.items() if k.startswith(_FILE)}


def write(draft: Draft, path: str, text: str, *, append: bool) -> str:
    known = files(draft.surface)
    if len(path) > limits.NAME_CHARS or not path.isprintable():
        raise Refused(f"a path is one line of at most {limits.NAME_CHARS} characters")
    if path not in known and len(known) >= limits.NOTE_FILES:
        raise Refused(f"there are already {limits.NOTE_FILES} notes")
    size = _bytes(text) + (_bytes(known.get(path, "")) if append else 0)
    if size > limits.NOTE_FILE_BYTES:
        raise Refused(f"{path} would hold {size} bytes; the limit is {limits.NOTE_FILE_BYTES}")
    draft.apply(Remember(_FILE + path, text, append))
    return f"Saved {path} ({size} bytes)."


def read(surface: Surface, path: str) -> str:
    if (text := files(surface).get(path)) is None:
        raise Refused(f"there is no note at that path. {hint(surface)}")
    return text


def listing(surface: Surface) -> list[str]:
    return [f"{path} ({_bytes(text)} bytes)" for path, text in reversed(files(surface).items())]


def hint(surface: Surface) -> str:
    """List the newest notes' paths and sizes, never their text, within `HINT_BYTES`."""
    entries = listing(surface)
    lines, room = ["Your notes:"], HINT_BYTES - 100
    for entry in entries:
        if (room := room - _bytes(entry) - 1) < 0:
            rest = len(entries) - len(lines) + 1
            lines.append(f"and {rest} more; list them with {surface.names.notes}")
            break
        lines.append(entry)
    return "\n".join(lines) if entries else "You have saved no notes."


def _bytes(text: str) -> int:
    return len(text.encode("utf-8", "surrogatepass"))
