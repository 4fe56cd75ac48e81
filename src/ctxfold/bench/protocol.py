"""The plan of a run, written before its first call so that it cannot be bent to the results."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import ctxfold
from ctxfold.bench.design import Design
from ctxfold.bench.digests import digest
from ctxfold.bench.generated.suite import generate
from ctxfold.bench.pawbench.checkout import load
from ctxfold.bench.schedule import Limits, Trial, most_dollars, schedule
from ctxfold.bench.task import Task
from ctxfold.core.errors import invalid
from ctxfold.core.items import Json

PROTOCOL_FILE = "protocol.json"
_DEPENDENCIES = (
    "anthropic",
    "deepseek-harness-sdk",
    "google-genai",
    "inspect-ai",
    "numpy",
    "openai",
    "scipy",
)


@dataclass(frozen=True, slots=True)
class Protocol:
    design: Design
    source: str
    """A hash of the installed ctxfold."""
    dependencies: Mapping[str, str]
    tasks: Mapping[str, str]
    """A hash for each task."""
    trials: Sequence[Trial]

    @classmethod
    def plan(cls, design: Design, tasks: Sequence[Task]) -> Protocol:
        digests = {task.id: task.digest for task in tasks}
        return cls(design, _source_digest(), _versions(), digests, schedule(design, tasks))

    @classmethod
    def read(cls, folder: Path) -> Protocol:
        path = folder / PROTOCOL_FILE
        try:
            saved = json.loads(path.read_text("utf-8-sig"))
            trials = [Trial(**t | {"limits": Limits(**t["limits"])}) for t in saved["trials"]]
            design, hashes = Design.from_json(saved["design"]), saved["hashes"]
            protocol = cls(design, hashes["source"], saved["dependencies"], saved["tasks"], trials)
        except FileNotFoundError as error:
            raise invalid(f"{folder} holds no benchmark run: it has no {PROTOCOL_FILE}") from error
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise invalid(f"cannot read {path}: {error!r}") from error
        if hashes != protocol.hashes:
            raise invalid(f"{path} was edited: it no longer matches its own hashes")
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

    def most_dollars(self, trials: Sequence[Trial]) -> float:
        return sum(most_dollars(self.design, trial) for trial in trials)

    def claim(self, folder: Path) -> None:
        """Write the protocol into `folder`, or check that it is the one that is there."""
        if (folder / PROTOCOL_FILE).exists():
            return self.require_same(Protocol.read(folder), folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if any(folder.iterdir()):
                raise invalid(f"{folder} is not empty and holds no run; choose another folder")
            text = json.dumps(self._to_json(), indent=2) + "\n"
            (folder / PROTOCOL_FILE).write_text(text, encoding="utf-8")
        except OSError as error:
            raise invalid(f"cannot write to {folder}: {error.strerror}") from error
        return None

    def require_same(self, other: Protocol, folder: Path) -> None:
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


def tasks_of(design: Design, checkout: Path | None) -> Sequence[Task]:
    if not design.pawbench:
        return generate(design)
    if checkout is None:
        raise invalid("this is a PawBench run: give its checkout with --pawbench")
    return [load(checkout, name) for name in design.pawbench]


def _source_digest() -> str:
    root = Path(ctxfold.__file__).parent
    files = (path for path in root.rglob("*") if path.suffix in (".py", ".mjs", ".json"))
    # Read as text, so that a checkout's line endings do not count.
    return digest({path.relative_to(root).as_posix(): path.read_text("utf-8") for path in files})


def _versions() -> dict[str, str]:
    found = {}
    for name in _DEPENDENCIES:
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            continue
    return found
