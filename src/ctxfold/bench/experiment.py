"""The plan of a run, written before its first call so that it cannot be bent to the results."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import distributions
from itertools import product
from pathlib import Path

import ctxfold
from ctxfold.bench.design import Design
from ctxfold.bench.evals import load_cases
from ctxfold.bench.generated.author import Author
from ctxfold.bench.generated.long import renames, triage
from ctxfold.bench.generated.short import short_task
from ctxfold.bench.pawbench.checkout import load
from ctxfold.bench.schedule import PlannedTrial, TrialLimits, most_dollars, schedule
from ctxfold.bench.task import BenchTask, Schedulable, digest
from ctxfold.bench.work.job import work
from ctxfold.core.errors import invalid
from ctxfold.core.items import Json

PROTOCOL_FILE = "protocol.json"
_DEPENDENCIES = (
    "anthropic deepseek-harness-sdk google-genai inspect-ai inspect-evals langchain numpy openai "
    "scipy"
).split()
_LONG = {"triage": triage, "renames": renames, "work": work}


@dataclass(frozen=True, slots=True)
class Experiment:
    design: Design
    source: str
    """A hash of the installed ctxfold."""
    dependencies: Mapping[str, str]
    tasks: Mapping[str, str]
    """A hash for each task."""
    trials: Sequence[PlannedTrial]

    @classmethod
    def plan(cls, design: Design, tasks: Sequence[Schedulable]) -> Experiment:
        digests = {task.id: task.digest for task in tasks}
        return cls(design, _source_digest(), _versions(), digests, schedule(design, tasks))

    @classmethod
    def read(cls, folder: Path) -> Experiment:
        path = folder / PROTOCOL_FILE
        try:
            saved = json.loads(path.read_text("utf-8-sig"))
            trials = [
                PlannedTrial(**t | {"limits": TrialLimits(**t["limits"])}) for t in saved["trials"]
            ]
            design, hashes = Design(**saved["design"]), saved["hashes"]
            protocol = cls(design, hashes["source"], saved["dependencies"], saved["tasks"], trials)
        except FileNotFoundError as error:
            raise invalid(f"{folder} holds no benchmark run: it has no {PROTOCOL_FILE}") from error
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise invalid(f"cannot read {path}: {error!r}") from error
        if hashes != protocol.hashes:
            raise invalid(f"{path} was edited, or written by another version of ctxfold")
        # Ids become the names of folders, and a shard may come from someone else.
        if not all(re.fullmatch(r"\w[^/\\:]*", trial.id) for trial in trials):
            raise invalid(f"{path} has a trial whose id is not a file name")
        return protocol

    @property
    def hashes(self) -> dict[str, str]:
        return {
            "source": self.source,
            "dependencies": digest(self.dependencies),
            "settings": digest([asdict(self.design), [asdict(trial) for trial in self.trials]]),
            "tasks": digest(self.tasks),
        }

    def most_dollars(self, trials: Sequence[PlannedTrial]) -> float:
        return sum(most_dollars(self.design, trial) for trial in trials)

    def claim(self, folder: Path) -> None:
        """Write the protocol into `folder`, or check that it is the one that is there."""
        if (folder / PROTOCOL_FILE).exists():
            return self.require_same(Experiment.read(folder), folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if any(folder.iterdir()):
                raise invalid(f"{folder} is not empty and holds no run; choose another folder")
            text = json.dumps(self._to_json(), indent=2) + "\n"
            (folder / PROTOCOL_FILE).write_text(text, encoding="utf-8")
        except OSError as error:
            raise invalid(f"cannot write to {folder}: {error.strerror}") from error
        return None

    def require_same(self, other: Experiment, folder: Path) -> None:
        ours, theirs = asdict(self.design), asdict(other.design)
        changed = [name for name in ours if digest(ours[name]) != digest(theirs[name])]
        changed = changed or [
            name for name in self.hashes if self.hashes[name] != other.hashes[name]
        ]
        if changed:
            raise invalid(
                f"the run in {folder} differs in {', '.join(changed)}; "
                "results of different experiments cannot share a folder"
            )

    def _to_json(self) -> Json:
        return {
            "design": asdict(self.design),
            "most_dollars": round(self.most_dollars(self.trials), 6),
            "hashes": self.hashes,
            "dependencies": self.dependencies,
            "tasks": self.tasks,
            "trials": [asdict(trial) for trial in self.trials],
        }


def tasks_of(design: Design, checkout: Path | None) -> Sequence[Schedulable]:
    if design.task:
        return load_cases(design)
    if not design.pawbench:
        return list(generate(design))
    if checkout is None:
        raise invalid("this is a PawBench run: give its checkout with --pawbench")
    return [load(checkout, name) for name in design.pawbench]


def generate(design: Design) -> Iterator[BenchTask]:
    """The split is part of each seed, so no number of seeds makes the splits overlap."""
    for seed, family in product(range(1, design.seeds + 1), design.families):
        name = f"{family}-{design.split}-{seed}"
        author = Author(name, design)
        yield _LONG[family](name, author) if family in _LONG else short_task(name, family, author)


def _source_digest() -> str:
    root = Path(ctxfold.__file__).parent
    files = (path for path in root.rglob("*") if path.suffix in (".py", ".mjs", ".json"))
    # Read as text, so that a checkout's line endings do not count.
    return digest({path.relative_to(root).as_posix(): path.read_text("utf-8") for path in files})


def _versions() -> dict[str, str]:
    return {name: found.version for name in _DEPENDENCIES for found in distributions(name=name)}
