"""All that can happen to a session, and how each event is stored.

An event is stored as a list: the name of its kind, then its fields in the order that `_STORED`
gives. A later version may add fields at the end, with a default for the records that lack them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from ctxfold.core.cache import CacheEntry, PromptCache
from ctxfold.core.edits import Append, Edit, Mask, Note, Remember, Replace, Restore
from ctxfold.core.items import Json
from ctxfold.core.profile import Profile
from ctxfold.core.settings import Strategy, Tools
from ctxfold.core.usage import Usage
from ctxfold.engine.accounts import Dollars, Forecast, Purpose, Sent
from ctxfold.engine.calibration import Ceiling, Lesson


@dataclass(slots=True)
class Setup:
    """How the session is used from here on. The calls that follow go to this model."""

    format: str
    strategy: Strategy
    profile: Profile
    tools: Tools = Tools()  # noqa: RUF009 (it is frozen)


@dataclass(slots=True)
class SystemChanged:
    messages: list[Json]
    """Those that lead the history. They may change at any time, so they are not in the tree."""


@dataclass(slots=True)
class PreambleChanged:
    part: str
    """Either "tools" or "system": what requests carry outside their messages."""
    value: Any


@dataclass(slots=True)
class MessageStored:
    """A new message, or a new form of the message at a known node."""

    parent: bytes
    node: bytes
    message: Json


@dataclass(slots=True)
class TipMoved:
    node: bytes


@dataclass(slots=True)
class Rewritten:
    """The caller changed or dropped what follows this node, and kept the newest messages."""

    node: bytes


@dataclass(slots=True)
class Dropped:
    """A history that has the node `link` lacks the stored messages from there to `last`."""

    link: bytes
    last: bytes
    depth: int
    """How many messages lead up to `last`, itself included."""


@dataclass(slots=True)
class PlanMade:
    anchor: bytes
    """The edits hold for every history that has this node."""
    parent: int
    depth: int
    """How many messages lead up to the anchor, itself included."""
    edits: list[Edit]
    window: int | None = None
    """A model with a larger window does not use this plan. None means that all models do."""


@dataclass(slots=True)
class Reserved:
    purpose: Purpose
    usage: Usage
    dollars: float


@dataclass(slots=True)
class RequestSent:
    """Describes the call that was reserved just before it."""

    sent: Sent
    tip: bytes
    plan: int
    overhead: int
    max_output: int | None
    forecast: Forecast | None = None


@dataclass(slots=True)
class Settled:
    ticket: int
    usage: Usage | None
    dollars: float
    refused: bool = False


@dataclass(slots=True)
class Learned:
    lesson: Lesson


@dataclass(slots=True)
class TransitionBegan:
    kind: str
    cause: str
    window: str


@dataclass(slots=True)
class TransitionEnded:
    index: int
    outcome: str
    closed: bool
    """False while the hook that follows a committed transition has yet to run."""


@dataclass(slots=True)
class SummarySkipped:
    """A summary was due, and was not asked for because the last ones failed."""


@dataclass(slots=True)
class Tally:
    """The totals so far. They can be derived, and spare a list of sessions that work."""

    requests: int
    dollars: Dollars
    model: str


Event = (
    Setup | SystemChanged | PreambleChanged | MessageStored | TipMoved | Rewritten | Dropped
    | PlanMade | Reserved | RequestSent | Settled | Learned | TransitionBegan | TransitionEnded
    | SummarySkipped | Tally
)  # fmt: skip
_STORED: dict[str, tuple[type[Event | Edit], str]] = {
    "setup": (Setup, ""),
    "system": (SystemChanged, "messages"),
    "preamble": (PreambleChanged, "part value"),
    "message": (MessageStored, "parent node message"),
    "tip": (TipMoved, "node"),
    "rewritten": (Rewritten, "node"),
    "dropped": (Dropped, "link last depth"),
    "plan": (PlanMade, "anchor parent depth edits window"),
    "reserve": (Reserved, "purpose usage dollars"),
    "request": (RequestSent, "sent tip plan overhead max_output forecast"),
    "settle": (Settled, "ticket usage dollars refused"),
    "learned": (Learned, "lesson"),
    "transition": (TransitionBegan, "kind cause window"),
    "outcome": (TransitionEnded, "index outcome closed"),
    "skipped": (SummarySkipped, ""),
    "tally": (Tally, "requests dollars model"),
    "replace": (Replace, "first last note cause"),
    "mask": (Mask, "ref text cause"),
    "append": (Append, "note cause"),
    "restore": (Restore, "ref cause"),
    "remember": (Remember, "key text append"),
}
_LAYOUTS = {kind: (name, fields.split()) for name, (kind, fields) in _STORED.items()}
_RETIRED = ("sliding", "refused")
"""Kinds that only format 1 has. What they said no longer holds."""


class UnknownEvent(Exception):
    """Its argument is the stored name of the kind."""


def encode(event: Event | Edit) -> list[Any]:
    name, fields = _LAYOUTS[type(event)]
    if isinstance(event, Setup):
        return [name, asdict(event)]
    values = [name, *[getattr(event, field) for field in fields]]
    if isinstance(event, PlanMade):
        values[4] = [encode(edit) for edit in event.edits]
    elif isinstance(event, Replace | Append):
        note = event.note
        values[-2] = [note.ref, note.kind, note.text, note.summary, note.topic, note.part_of]
    return values


def decode(stored: list[Any]) -> Any:
    """Return the event or edit, or None for a retired kind."""
    name, *values = stored
    if name not in _STORED:
        if name in _RETIRED:
            return None
        raise UnknownEvent(name)
    if name == "setup":
        setup = values[0]
        profile, tools = Profile.from_dict(setup["profile"]), Tools(**setup.get("tools", {}))
        return Setup(setup["format"], setup["strategy"], profile, tools)
    kind = _STORED[name][0]
    fields = dict(zip(_LAYOUTS[kind][1], values, strict=False))
    for field in fields.keys() & _READERS.keys():
        if type(value := fields[field]) is list:
            fields[field] = _READERS[field](*value)
    return kind(**fields)


def _forecast(managed: Any, unmanaged: Any, cache: Any, plain: Any, whole: bool) -> Forecast:
    first, second = (PromptCache(tuple(map(CacheEntry._make, c[0]))) for c in (cache, plain))
    return Forecast(Usage(*managed), Usage(*unmanaged), first, second, whole)


_READERS: dict[str, Callable[..., Any]] = {
    "edits": lambda *edits: [decode(edit) for edit in edits],
    "note": Note,
    "usage": Usage,
    "sent": Sent,
    "dollars": Dollars,
    "forecast": _forecast,
    "lesson": lambda ceiling, rules: Lesson(ceiling and Ceiling(*ceiling), rules),
}
"""By field, what turns a stored list back into its value."""
