"""OpenTelemetry spans and metrics, through its API alone. They hold none of a message's text.

An application that has set up an exporter has imported that API. Otherwise nothing here is loaded
or runs, so ctxfold does not depend on the package.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from time import perf_counter
from typing import Any

from ctxfold.core.draft import Change
from ctxfold.core.usage import Usage

_HISTOGRAM = "ctxfold.prepare.duration"
_UNITS = {
    "ctxfold.requests": "{request}",
    "ctxfold.edits": "{edit}",
    "ctxfold.tool_calls": "{call}",
    "ctxfold.prompt.tokens": "{token}",
    "ctxfold.cost": "USD",
}


@contextmanager
def span(name: str, session: str, model: str) -> Iterator[dict[str, Any]]:
    """Time an operation. The caller adds attributes to the dict that this yields."""
    attributes: dict[str, Any] = {"gen_ai.conversation.id": session, "gen_ai.request.model": model}
    if not (trace := sys.modules.get("opentelemetry.trace")):
        yield attributes
        return
    # It is never made the current span, since an async step moves between threads.
    started, current = perf_counter(), trace.get_tracer("ctxfold").start_span(f"ctxfold.{name}")
    try:
        yield attributes
    except BaseException as error:  # only its kind is given, since its text may quote a message
        attributes["error.type"] = getattr(error, "code", None) or type(error).__name__
        current.set_status(trace.StatusCode.ERROR)
        raise
    finally:
        current.set_attributes(attributes)
        current.end()
        if name == "prepare" and (instruments := _instruments()):
            instruments[_HISTOGRAM].record(
                perf_counter() - started, {"gen_ai.request.model": model}
            )


def count_request(model: str, changes: Sequence[Change]) -> None:
    _add("ctxfold.requests", 1, model)
    for change in changes:
        _add("ctxfold.edits", 1, model, cause=change.cause)


def count_tool_call(model: str, tool: str) -> None:
    _add("ctxfold.tool_calls", 1, model, tool=tool)


def count_usage(model: str, usage: Usage, dollars: Mapping[str, float]) -> None:
    _add("ctxfold.prompt.tokens", usage.cache_read, model, cached=True)
    _add("ctxfold.prompt.tokens", max(usage.prompt - usage.cache_read, 0), model, cached=False)
    for kind, amount in dollars.items():
        _add("ctxfold.cost", max(amount, 0.0), model, kind=kind)


def _add(name: str, amount: float, model: str, **labels: object) -> None:
    if instruments := _instruments():
        named = {f"ctxfold.{key}": value for key, value in labels.items()}
        instruments[name].add(amount, {"gen_ai.request.model": model, **named})


def _instruments() -> dict[str, Any] | None:
    metrics = sys.modules.get("opentelemetry.metrics")
    return _made_by(metrics) if metrics else None


@cache
def _made_by(metrics: Any) -> dict[str, Any]:
    meter = metrics.get_meter("ctxfold")
    counters = {name: meter.create_counter(name, unit) for name, unit in _UNITS.items()}
    return counters | {_HISTOGRAM: meter.create_histogram(_HISTOGRAM, "s")}
