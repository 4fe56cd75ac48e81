"""Adds a subagent's own last words to a recalled report, from the subagent's log."""

from __future__ import annotations

import zstandard

from ctxfold.core.conditions import Conditions
from ctxfold.core.quoting import MARK, fence
from ctxfold.engine.recall import fits_a_page
from ctxfold.hosts.dsh.driver import Driver
from ctxfold.hosts.dsh.logs import find_logs, read_log
from ctxfold.hosts.dsh.messages import read_content


def with_child_report(driver: Driver, page: str, conditions: Conditions) -> str:
    """Return `page` whole, and after it the last reply of each child that it names."""
    for path in find_logs(driver.setup.home):
        if (child := path.parent.name) not in page:
            continue
        try:
            header, *events = read_log(path)
        except (OSError, ValueError, zstandard.ZstdError) as error:
            driver.warn(f"the log of the subagent {child} cannot be read: {error}")
            continue
        if header.get("parentSession") != driver.header["id"]:
            continue
        replies = (
            e["data"]["message"] for e in reversed(events) if e["type"] == "assistant/message"
        )
        if report := next(filter(None, (read_content(m["content"])[0] for m in replies)), ""):
            longer = f"{page}\n{MARK} the last reply in the log of {child}]\n{fence(report)}"
            page = longer if fits_a_page(longer, conditions) else page
    return page
