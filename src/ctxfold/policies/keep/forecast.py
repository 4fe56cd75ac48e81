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

from ctxfold.policies.keep.sightings import NEVER, Sightings
from ctxfold.policies.keep.strings import Flags, Floats, Ints, Kind
from ctxfold.policies.keep.texts import Origin

_RARE = 6
"""Sightings. The use of a string that is everywhere says nothing about any one text."""
_BLOCK = 512
"""Rows. For more, OpenBLAS wakes a thread on each core, and those spin long after the product."""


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
        blocks = np.array_split(inputs, len(inputs) // _BLOCK + 1)
        score = np.concatenate([self.activations(b) @ self.output for b in blocks])
        score += self.output_bias
        chance: Floats = 1 / (1 + np.exp(-np.clip(score, -30, 30)))
        return chance


@cache
def shipped_network() -> Network:
    weights = json.loads(files(__package__).joinpath("weights.json").read_text("utf-8"))
    return Network(*(np.array(weights[name], np.float32) for name in Network._fields))


def evidence(seen: Sightings, chosen: Ints) -> dict[str, Floats]:
    """Return the network's inputs by name, for the strings whose newest sightings are chosen."""
    uses = (seen.origin >= Origin.SHORT_ARGUMENTS) & (seen.origin <= Origin.PROSE)
    used, sightings = seen.age_of(uses), np.bincount(seen.string)
    used_since = used[seen.string] < seen.age
    string, text = seen.string[chosen], seen.text[chosen]
    history = {
        "age": _scale(seen.age[chosen]),
        "since_used": _scale(used[string]),
        "since_shown": _scale(seen.age_of(seen.origin == Origin.RESULT)[string]),
        "uses": _scale(np.bincount(seen.string[uses], minlength=len(used))[string]),
        "sightings": _scale(sightings[string]),
        "reuse_of_tool": _reuse_of_tool(seen, used_since, chosen),
    }
    texts = _text_use(seen, used, used_since & (sightings[seen.string] <= _RARE))
    texts |= _file_use(seen)
    by_string = {name: values[text] for name, values in texts.items()}
    return history | _shape(seen, chosen) | by_string


def as_inputs(facts: dict[str, Floats]) -> Floats:
    return np.array(list(facts.values()), np.float32).T


def _scale(counts: Ints) -> Floats:
    return np.log1p(counts.astype(np.float32))


def _shape(seen: Sightings, chosen: Ints) -> dict[str, Floats]:
    sightings, kind = seen.strings, seen.strings.kind[chosen]
    replaced = np.array([p.argument.lower().startswith("old") for p in seen.texts])
    flags = {
        "line": kind == Kind.LINE,
        "path": kind == Kind.PATH,
        "number": kind == Kind.NUMBER,
        "comment": sightings.comment[chosen],
        "deleted": sightings.deleted[chosen] | replaced[seen.text[chosen]],
        "short_argument": seen.origin[chosen] == Origin.SHORT_ARGUMENTS,
    }
    sizes = {
        name: _scale(getattr(sightings, name)[chosen]) for name in ("size", "indent", "spaces")
    }
    return sizes | {name: flag.astype(np.float32) for name, flag in flags.items()}


def _text_use(seen: Sightings, used: Ints, telling: Flags) -> dict[str, Floats]:
    """Describe each text: how much of it was new, and what the agent has drawn from it."""
    text, count = seen.text, len(seen.texts)
    drawn_on = np.full(count, NEVER)
    np.minimum.at(drawn_on, text[telling], used[seen.string[telling]])
    name = seen.strings.kind != Kind.LINE
    names_used = np.bincount(text[name & (used[seen.string] < NEVER)], minlength=count)
    first_sightings = seen.least(np.arange(len(text)), len(text))
    new = np.bincount(text[first_sightings], minlength=count)
    return {
        "text_lines": _scale(np.array([each.rows for each in seen.texts])),
        "since_text_used": _scale(drawn_on),
        "text_names_used": np.sqrt(names_used / (np.bincount(text, name, count) + 2)),
        "text_new": new / (seen.text_size + 2),
    }


def _file_use(seen: Sightings) -> dict[str, Floats]:
    """Describe each text by how lately, and in how many steps, calls have named its files."""
    ages: dict[str, set[int]] = {}
    for text, age in zip(seen.texts, seen.text_age.tolist(), strict=True):
        for file in text.files:
            ages.setdefault(file, set()).add(age)
    facts = {}
    for files_named in {text.files for text in seen.texts}:
        steps = [ages[file] for file in files_named]
        facts[files_named] = min(map(min, steps), default=NEVER), max(map(len, steps), default=0)
    since, visits = np.array([facts[text.files] for text in seen.texts]).T
    return {"since_file_named": _scale(since), "file_visits": _scale(visits)}


def _reuse_of_tool(seen: Sightings, used_since: Flags, chosen: Ints) -> Floats:
    """Return how often this run has reused lines, or names, from the same part of the same tool."""
    groups: dict[tuple[str, Origin], int] = {}
    of_text = [
        groups.setdefault((text.call.name if text.call else "", text.origin), len(groups))
        for text in seen.texts
    ]
    sightings = seen.strings
    argument = np.where(seen.origin == Origin.SHORT_ARGUMENTS, np.minimum(sightings.row, 3), 0)
    group = (4 * np.array(of_text)[seen.text] + argument) * 2
    group += sightings.kind == Kind.LINE
    rates = (np.bincount(group, used_since) + 1) / (np.bincount(group) + 20)
    reuse: Floats = np.log(rates)[group[chosen]]
    return reuse
