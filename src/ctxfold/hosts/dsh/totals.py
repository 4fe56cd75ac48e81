"""Usage and savings for one conversation and for all, recomputed from the logs.

The file of totals is a cache, by each log's size and the prices given. Deleting it loses nothing.
"""

from __future__ import annotations

import json
import time
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path

import zstandard

from ctxfold.core.errors import ContextError
from ctxfold.core.items import Json
from ctxfold.engine.engine import Engine
from ctxfold.hosts.dsh.driver import Driver
from ctxfold.hosts.dsh.logs import find_logs, read_log
from ctxfold.hosts.dsh.mirror import Mirror

_SECONDS_PER_COMMAND = 2.0  # other conversations wait while we count
_BILLION = 10**9  # a Counter holds whole numbers, so it counts billionths of a dollar


def describe(driver: Driver) -> str:
    """Say what was saved and billed: here, and in all conversations if there are others."""
    own = _figures(driver.mirror, driver.engine)
    lines = [f"This conversation: {_sentence(own)}"]
    total, counted, left = _all_time(driver)
    if counted + left > 1:
        later = f" {left} more logs are not counted yet; ask again." if left else ""
        lines.append(f"All {counted} conversations, as on disk: {_sentence(total)}{later}")
    return "\n".join(lines)


def _sentence(figures: Counter[str]) -> str:
    saved, spent = figures["saved"] / _BILLION, figures["spent"] / _BILLION
    effect = f"saved about ${saved:.4f}" if saved >= 0 else f"has cost about ${-saved:.4f} so far"
    dollars = f"ctxfold {effect}, and ${spent:.4f} was spent."
    if figures["requests"] and not spent:
        dollars = "the model's prices are not known; give them under `model`."
    unreported = figures["unreported"]
    return (
        f"{dollars} The provider billed {figures['prompt']:,} prompt tokens "
        f"({figures['cached']:,} from its cache) and {figures['output']:,} output tokens in "
        f"{figures['requests']} requests"
        + (f", and gave no usage for {unreported} more." if unreported else ".")
    )


def _figures(mirror: Mirror, engine: Engine) -> Counter[str]:
    accounts = mirror.traffic.accounts
    dollars = accounts.report()["dollars"]
    has_edits = any(cause != "host" for cause in mirror.surface.saved)
    is_managed = has_edits or engine.names.recall in mirror.traffic.tool_names
    return Counter(
        prompt=accounts.billed.prompt_tokens,
        cached=accounts.billed.cache_read_tokens,
        output=accounts.billed.output_tokens,
        requests=accounts.billed.requests,
        unreported=accounts.estimated.requests,
        spent=round(dollars["spent"] * _BILLION),
        saved=round(dollars["saved"] * _BILLION) if is_managed else 0,
    )


def _all_time(driver: Driver) -> tuple[Counter[str], int, int]:
    home = driver.setup.home
    cache_file, deadline = home / "ctxfold-totals.json", time.monotonic() + _SECONDS_PER_COMMAND
    known: Json = {}
    with suppress(OSError, ValueError, TypeError):
        known = dict(json.loads(cache_file.read_bytes()))
    fresh: Json = {}
    prices = zlib.crc32(json.dumps(driver.setup.model).encode())
    total, logs = Counter[str](), find_logs(home)
    for path in logs:
        with suppress(OSError, ValueError, zstandard.ZstdError, ContextError):
            key = f"{path.parent.name}:{path.stat().st_size}:{prices}"
            if key in known or time.monotonic() < deadline:
                fresh[key] = known[key] if key in known else _of_log(path, driver)
                total.update(fresh[key])
    with suppress(OSError):
        cache_file.write_text(json.dumps(fresh), "utf-8")
    return total, len(fresh), len(logs) - len(fresh)


def _of_log(path: Path, driver: Driver) -> Counter[str]:
    """Count a log, less what a fork has inherited and its parent's log counts already."""
    mirror, inherited = Mirror(driver.setup), Counter[str]()
    events = read_log(path)
    next(events, None)
    for event in events:
        mirror.read([event])
        if event["type"] == "session/end-seed" and event["data"].get("inherited"):
            inherited = _figures(mirror, driver.engine)
    figures = _figures(mirror, driver.engine)
    figures.subtract(inherited)
    return figures
