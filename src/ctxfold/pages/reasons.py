"""Why an edit was made, in words."""

from __future__ import annotations

_REASONS = {
    "repeat": "it repeated text that the model could see",
    "cost": "the fold was expected to pay for itself",
    "expired": "the cache had expired, so the edit was free",
    "window": "the window was filling",
    "compress": "the model asked for it",
    "duplicate": "an equal result was still visible",
    "error": "the call had failed",
    "summary": "a new window began with a summary",
    "reset": "a new window began with a reset",
    "person": "a person asked for it",
    "host": "the agent's host did it",
}


def reason(cause: str) -> str:
    """Return a clause that reads on from "because"."""
    return _REASONS.get(cause, cause)
