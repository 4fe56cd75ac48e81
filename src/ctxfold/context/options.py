"""What a `Context` was made with, and how it tells its owner what happens."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ctxfold.context.requests import SummaryRequest
from ctxfold.core.draft import Change
from ctxfold.core.profile import Profile
from ctxfold.engine.effects import Transition
from ctxfold.engine.engine import Engine

logger = logging.getLogger("ctxfold")


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    session: str
    profile: Profile
    engine: Engine
    clock: Callable[[], float]
    summarize: Callable[[SummaryRequest], Any] | None
    on_event: Callable[[Change], object] | None
    before_transition: Callable[[Transition], Any] | None
    after_transition: Callable[[Transition], Any] | None
    cancelled: threading.Event = field(default_factory=threading.Event)
    _warned: set[str] = field(default_factory=set)

    def report(self, changes: Sequence[Change]) -> None:
        for change in changes:
            logger.info("%s: %s", self.session, change.describe())
            try:
                if self.on_event:
                    self.on_event(replace(change, session=self.session))
            except Exception:
                logger.exception("on_event failed; the change stands.")

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            logger.warning("%s: %s", self.session, text)
