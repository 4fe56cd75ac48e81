"""Reads agents' logs into runs. Each source format has a module; `detect` picks among them."""

from ctxfold.replay.readers.detect import NoRun, read_runs
from ctxfold.replay.readers.folders import find_logs

__all__ = ["NoRun", "find_logs", "read_runs"]
