"""How likely each old string is to be needed soon: the evidence, and a small network over it.

`benchmarks/fit_weights.py` fits the weights. No input names a tool: what differs between tools
is counted within the run.
"""

from __future__ import annotations

import json
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from ctxfold.policies.horizon import NEVER, Horizon
from ctxfold.policies.passages import Origin
from ctxfold.policies.strings import Flags, Floats, Ints, Kind

_RARE = 6
"""Sightings. The use of a string that is everywhere says nothing about any one passage."""


class Network(NamedTuple):
    """One hidden layer of rectified units."""

    hidden: Floats
    hidden_bias: Floats
    output: Floats
    output_bias: Floats

    def activations(self, inputs: Floats) -> Floats:
        active: Floats = np.maximum(inputs @ self.hidden + self.hidden_bias, 0)
        return active

    def chance(self, inputs: Floats) -> Floats:
        """Return the share of a miss, discounted by its delay, that losing each string causes."""
        score = self.activations(inputs) @ self.output + self.output_bias
        chance: Floats = 1 / (1 + np.exp(-np.clip(score, -30, 30)))
        return chance


@cache
def shipped_network() -> Network:
    weights = json.loads(files(__package__).joinpath("weights.json").read_text("utf-8"))
    return Network(*(np.array(weights[name], np.float32) for name in Network._fields))


def evidence(horizon: Horizon, chosen: Ints) -> dict[str, Floats]:
    """Return the network's inputs by name, for the strings whose newest sightings are chosen."""
    uses = (horizon.origin >= Origin.SHORT_ARGUMENTS) & (horizon.origin <= Origin.PROSE)
    used, sightings = horizon.age_of(uses), np.bincount(horizon.string)
    used_since = used[horizon.string] < horizon.age
    string, passage = horizon.string[chosen], horizon.passage[chosen]
    history = {
        "age": _scale(horizon.age[chosen]),
        "since_used": _scale(used[string]),
        "since_shown": _scale(horizon.age_of(horizon.origin == Origin.RESULT)[string]),
        "uses": _scale(np.bincount(horizon.string[uses], minlength=len(used))[string]),
        "sightings": _scale(sightings[string]),
        "reuse_of_tool": _reuse_of_tool(horizon, used_since, chosen),
    }
    passages = _passage_use(horizon, used, used_since & (sightings[horizon.string] <= _RARE))
    passages |= _file_use(horizon)
    by_string = {name: values[passage] for name, values in passages.items()}
    return history | _shape(horizon, chosen) | by_string


def as_inputs(facts: dict[str, Floats]) -> Floats:
    return np.array(list(facts.values()), np.float32).T


def _scale(counts: Ints) -> Floats:
    return np.log1p(counts.astype(np.float32))


def _shape(horizon: Horizon, chosen: Ints) -> dict[str, Floats]:
    sightings, kind = horizon.sightings, horizon.sightings.kind[chosen]
    replaced = np.array([p.argument.lower().startswith("old") for p in horizon.passages])
    flags = {
        "line": kind == Kind.LINE,
        "path": kind == Kind.PATH,
        "number": kind == Kind.NUMBER,
        "comment": sightings.comment[chosen],
        "deleted": sightings.deleted[chosen] | replaced[horizon.passage[chosen]],
        "short_argument": horizon.origin[chosen] == Origin.SHORT_ARGUMENTS,
    }
    sizes = {
        name: _scale(getattr(sightings, name)[chosen]) for name in ("size", "indent", "spaces")
    }
    return sizes | {name: flag.astype(np.float32) for name, flag in flags.items()}


def _passage_use(horizon: Horizon, used: Ints, telling: Flags) -> dict[str, Floats]:
    """Describe each passage: how much of it was new, and what the agent has drawn from it."""
    passage, count = horizon.passage, len(horizon.passages)
    drawn_on = np.full(count, NEVER)
    np.minimum.at(drawn_on, passage[telling], used[horizon.string[telling]])
    name = horizon.sightings.kind != Kind.LINE
    names_used = np.bincount(passage[name & (used[horizon.string] < NEVER)], minlength=count)
    first_sightings = horizon.least(np.arange(len(passage)), len(passage))
    new = np.bincount(passage[first_sightings], minlength=count)
    return {
        "passage_lines": _scale(np.array([each.rows for each in horizon.passages])),
        "since_passage_used": _scale(drawn_on),
        "passage_names_used": np.sqrt(names_used / (np.bincount(passage, name, count) + 2)),
        "passage_new": new / (horizon.passage_size + 2),
    }


def _file_use(horizon: Horizon) -> dict[str, Floats]:
    """Describe each passage by how lately, and in how many steps, calls have named its files."""
    ages: dict[str, set[int]] = {}
    for passage, age in zip(horizon.passages, horizon.passage_age.tolist(), strict=True):
        for file in passage.files:
            ages.setdefault(file, set()).add(age)
    facts = {}
    for files_named in {passage.files for passage in horizon.passages}:
        steps = [ages[file] for file in files_named]
        facts[files_named] = min(map(min, steps), default=NEVER), max(map(len, steps), default=0)
    since, visits = np.array([facts[passage.files] for passage in horizon.passages]).T
    return {"since_file_named": _scale(since), "file_visits": _scale(visits)}


def _reuse_of_tool(horizon: Horizon, used_since: Flags, chosen: Ints) -> Floats:
    """Return how often this run has reused lines, or names, from the same part of the same tool."""
    groups: dict[tuple[str, Origin], int] = {}
    of_passage = [
        groups.setdefault((passage.call.name if passage.call else "", passage.origin), len(groups))
        for passage in horizon.passages
    ]
    sightings = horizon.sightings
    argument = np.where(horizon.origin == Origin.SHORT_ARGUMENTS, np.minimum(sightings.row, 3), 0)
    group = (4 * np.array(of_passage)[horizon.passage] + argument) * 2
    group += sightings.kind == Kind.LINE
    rates = (np.bincount(group, used_since) + 1) / (np.bincount(group) + 20)
    reuse: Floats = np.log(rates)[group[chosen]]
    return reuse
