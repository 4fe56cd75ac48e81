"""What each agent's reader provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from ctxfold.replay.readers.recorder import Recorder
from ctxfold.replay.readers.shapes import Json
from ctxfold.replay.run import RecordedRun


class LogReader(ABC):
    """Unwraps the records of one log. The messages within them are read by `ctxfold.formats`."""

    source: ClassVar[str]

    def __init__(self, *, compactions: bool) -> None:
        self.compactions = compactions
        self.recorder = Recorder(compactions=compactions)

    @staticmethod
    @abstractmethod
    def owns(record: Json) -> bool:
        """Tell whether only this agent writes such a record."""

    @abstractmethod
    def read(self, record: Json) -> None:
        """Take the next record. One of an unknown kind is passed over."""

    def runs(self, name: str) -> list[RecordedRun]:
        return [self.recorder.finish(name, self.source)]
