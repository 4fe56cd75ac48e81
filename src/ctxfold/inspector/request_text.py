"""One request as JSON and as plain text."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import UTC, datetime

from ctxfold.core.items import Item, Json
from ctxfold.core.quoting import one_line, speaker
from ctxfold.inspector.comparison import Comparison, text_of
from ctxfold.inspector.timeline import PastRequest
from ctxfold.pages import DollarFormat, counted, percent


def facts(request: PastRequest) -> list[str]:
    """Return a request's model, size and cost, each in a few words."""
    dollars = DollarFormat.fitting(request.dollars.spent)
    said = [request.setup.profile.name or "unnamed model", counted(request.tokens, "token")]
    if request.refused:
        said.append("refused or never sent, and not billed")
    elif request.usage:
        said += [
            f"{percent(request.cache_share or 0)} from the cache",
            dollars(request.dollars.spent),
        ]
    else:
        said.append(f"about {dollars(request.dollars.spent)}; no usage was recorded")
    if request.summaries:
        said.append(f"including {counted(request.summaries, 'summary call')}")
    return said


def preamble(request: PastRequest) -> dict[str, str]:
    """Return the system prompt and the tools that were sent apart from the messages."""
    return {
        part: value if isinstance(value, str) else pretty(value)
        for part in ("system", "tools")
        if (value := request.preamble.get(part))
    }


def pretty(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=bytes.hex)


def as_json(comparison: Comparison) -> Json:
    def quoted(item: Item) -> Json:
        ref = item.ref if item.number else None
        return {"ref": ref, "speaker": speaker(item), "text": text_of(item)}

    request = comparison.request
    return {
        "request": request.number,
        "time": datetime.fromtimestamp(request.time, UTC).isoformat(timespec="seconds"),
        "model": request.setup.profile.name,
        "shadow": request.is_shadow,
        "refused": request.refused,
        "tokens": request.tokens,
        "usage": request.usage and request.usage._asdict(),
        "dollars": request.dollars._asdict(),
        "system": request.preamble.get("system"),
        "tools": request.preamble.get("tools"),
        "messages": comparison.messages,
        "edits": [
            {"request": edit.request, "what": edit.what, "why": edit.why}
            for edit in comparison.edits
        ],
        "repairs": comparison.repairs,
        "changed": [
            {
                "state": stretch.state,
                "reasons": stretch.reasons(),
                "original": list(map(quoted, stretch.originals)),
                "seen": list(map(text_of, stretch.seen)),
            }
            for stretch in comparison.stretches
            if stretch.state != "unchanged"
        ],
    }


def as_lines(comparison: Comparison) -> Iterator[str]:
    """Transcript text stands behind a bar, so that none of it can pass for one of our lines."""
    request = comparison.request
    yield f"Request {request.number:,}: {', '.join(facts(request))}."
    if request.is_shadow:
        yield "Shadow mode: the originals were sent. This is what ctxfold would have sent."
    for edit in comparison.edits:
        if edit.request == request.number:
            yield f"New here: {edit.what}, because {edit.why}."
    for part, text in preamble(request).items():
        yield from ("", part, *_barred(text))
    for stretch in comparison.stretches:
        before, after = stretch.tokens
        change = f": {stretch.state}, {before:,} to {after:,} tokens"
        yield ""
        yield f"{stretch.title} {stretch.speaker}{change * (stretch.state != 'unchanged')}".strip()
        yield from (f"  {reason}" for reason in stretch.reasons())
        for item in stretch.originals if stretch.state != "unchanged" else ():
            yield f"  was {item.ref} {speaker(item)}: {one_line(text_of(item), 70)}"
        for item in stretch.seen:
            yield from _barred(text_of(item))


def _barred(text: str) -> Iterator[str]:
    return (f"  | {line}" for line in text.replace("\r\n", "\n").split("\n"))
