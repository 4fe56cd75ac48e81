"""Keeps a provider's rules on the order of roles, where our notes would break them.

A note is a user message. Claude wants a system message to stand between a user's turn and the
reply to it, and some APIs and chat templates want user and assistant to take turns. Both rules
are applied only next to something that we wrote or hid: the caller's own order is left alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ctxfold.core.items import Json
from ctxfold.core.quoting import heading
from ctxfold.formats.base import Format

Piece = int | Json
"""The index of a message that is sent as it came, or a message that we wrote or changed."""
_BETWEEN_REPLIES = heading("earlier messages are hidden here")
_BETWEEN_USERS = "[ctxfold, not the assistant: the roles must alternate here]"


class Ordered(NamedTuple):
    pieces: list[Piece]
    places: Sequence[int]
    """For each piece that was given, about where it now is. The places never go down."""


def order(
    format: Format, messages: Sequence[Json], pieces: list[Piece], *, alternate: bool, hold: bool
) -> Ordered:
    """`alternate` makes user and assistant take turns. `hold` keeps system messages by replies."""
    runs: list[list[Piece]] = []
    """Each becomes one message."""
    systems: list[list[Piece]] = []
    places: list[int] = []
    # `previous` is the turn of the last run, and `speaker` that of the last run that had one.
    previous, speaker, expected, edited = "", "assistant", 0, False
    for piece in pieces:
        turn = format.turn(_message(messages, piece))
        edited = edited or piece != expected
        expected = piece + 1 if isinstance(piece, int) else -1
        if turn == "system" and hold:
            if edited and previous == "assistant" and not systems:
                runs.append([format.note(_BETWEEN_REPLIES)])
                previous = speaker = "user"
            places.append(len(runs))
            systems.append([piece])
            continue
        if not (turn == "user" and edited):
            runs += systems
            previous, systems = "system" if systems else previous, []
        repeats = alternate and edited and turn == speaker
        if repeats and turn == previous == "user":
            runs[-1].append(piece)
        else:
            if repeats and turn == "user":
                runs.append([format.filler(_BETWEEN_USERS)])
            elif repeats and (previous == "assistant" or not runs):
                runs.append([format.note(_BETWEEN_REPLIES)])
            runs.append([piece])
        places.append(len(runs) - 1)
        previous = turn
        if turn in ("user", "assistant"):
            speaker, edited = turn, bool(systems) or not isinstance(piece, int)
    merged = [
        run[0] if len(run) == 1 else format.merge([_message(messages, piece) for piece in run])
        for run in runs + systems
    ]
    return Ordered(merged, sorted(places))


def _message(messages: Sequence[Json], piece: Piece) -> Json:
    return messages[piece] if isinstance(piece, int) else piece
