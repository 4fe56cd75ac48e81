"""Usage and savings for one conversation and for all, recomputed from the logs.

The file of totals is only a cache, by each log's size. Deleting it loses nothing.
"""

from __future__ import annotations

import json
import time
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


def describe(driver: Driver) -> str:
    own = _figures(driver.mirror, driver.engine)
    total, counted, left = _all_time(driver)
    later = f" {left} more logs are not counted yet; ask again." if left else ""
    return (
        f"This conversation: {_sentence(own)}\n"
        f"All time, {counted} conversations as saved on disk: {_sentence(total)}{later}"
    )


def _sentence(figures: Counter[str]) -> str:
    return (
        f"the provider billed {figures['prompt']} prompt tokens ({figures['cached']} from its "
        f"cache) and {figures['output']} output tokens in {figures['requests']} requests, and gave "
        f"no usage for {figures['unreported']}. Estimated net saving per request: "
        f"{figures['saved']} tokens, apart from the host's {figures['host']}."
    )


def _figures(mirror: Mirror, engine: Engine) -> Counter[str]:
    tokens, accounts = engine.stats(mirror.surface)["tokens"], mirror.traffic.accounts
    managed = engine.names.recall in mirror.traffic.tool_names or tokens["saved_by_cause"]
    return Counter(
        prompt=accounts.billed.prompt_tokens,
        cached=accounts.billed.cache_read_tokens,
        output=accounts.billed.output_tokens,
        requests=accounts.billed.requests,
        unreported=accounts.estimated.requests,
        saved=tokens["net_saved"] if managed else 0,
        host=tokens["saved_by_host"],
    )


def _all_time(driver: Driver) -> tuple[Counter[str], int, int]:
    home = driver.setup.home
    cache_file, deadline = home / "ctxfold-totals.json", time.monotonic() + _SECONDS_PER_COMMAND
    known: Json = {}
    with suppress(OSError, ValueError, TypeError):
        known = dict(json.loads(cache_file.read_bytes()))
    fresh: Json = {}
    total, logs = Counter[str](), find_logs(home)
    for path in logs:
        with suppress(OSError, ValueError, zstandard.ZstdError, ContextError):
            key = f"{path.parent.name}:{path.stat().st_size}"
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
