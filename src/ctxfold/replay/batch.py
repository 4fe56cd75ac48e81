"""Replays files and folders one run at a time, so that memory holds only one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from ctxfold.core.errors import ContextError, invalid
from ctxfold.replay.outcome import Replay
from ctxfold.replay.readers import NoRun, find_logs, read_runs
from ctxfold.replay.replayer import Options, replay

BAR = "{percentage:3.0f}% {bar} {desc} [{elapsed}<{remaining}]"
SHOWN_AFTER_SECONDS = 0.5


def replay_paths(
    paths: Sequence[Path], options: Options, *, keep_going: bool, warn: Callable[[str], None]
) -> list[Replay]:
    """Replay every run. `warn` is told of each file that is passed over."""
    files = _files(paths)
    replays: list[Replay] = []
    bar = tqdm(
        total=len(files), bar_format=BAR, leave=False, disable=None, delay=SHOWN_AFTER_SECONDS
    )
    with bar:
        for number, (path, was_named) in enumerate(files, start=1):
            bar.set_description_str(f"file {number} of {len(files)}", refresh=False)
            try:
                replays += _replay_file(path, options, bar.update)
            except ContextError as error:
                if not (keep_going or (isinstance(error, NoRun) and not was_named)):
                    raise
                with tqdm.external_write_mode():
                    warn(f"Passed over {error}")
            bar.update(number - bar.n)
    if not replays:
        raise invalid(f"There is no run to replay in {', '.join(map(str, paths))}.")
    return replays


def _files(paths: Sequence[Path]) -> list[tuple[Path, bool]]:
    """Return each file once, and whether the user named it."""
    found: dict[Path, tuple[Path, bool]] = {}
    for path in paths:
        for file in find_logs(path) if path.is_dir() else [path]:
            found.setdefault(file.resolve(), (file, file == path))
    return list(found.values())


def _replay_file(
    path: Path, options: Options, advance: Callable[[float], object]
) -> Iterator[Replay]:
    runs = read_runs(path)
    # One step is held back, so that rounding cannot carry the bar past its end.
    share = 1 / (sum(len(run.steps) for run in runs) * len(options.with_baseline) + 1)
    for run in runs:
        try:
            yield replay(run, options, lambda: advance(share))
        except ContextError as error:
            raise ContextError(error.code, f"{run.name}: {error}") from error
