"""Reads agents' logs into runs. Each agent has a module; `detect` picks among them."""

from ctxfold.replay.readers.detect import read_runs
from ctxfold.replay.readers.folders import Log, find_logs, usual_places

__all__ = ["Log", "find_logs", "read_runs", "usual_places"]
