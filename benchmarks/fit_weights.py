"""Fit the network that tells a fold what to keep, from recorded runs.

    python benchmarks/fit_weights.py FOLDER [--known FILE] [--without PROJECT ...] [--out FILE]
    python benchmarks/fit_weights.py FOLDER [--known FILE] --validate

FOLDER holds runs as gzipped lists of OpenAI chat messages, named AGENT__PROJECT__ID.json.gz.
Every ten steps, each string that a fold could drop is one example. Its target is its share of the
later replies that use it without having been shown it again, discounted by their delay.
"""

from __future__ import annotations

import argparse
import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ctxfold.core.items import Item
from ctxfold.core.surface import Surface
from ctxfold.formats import FORMATS
from ctxfold.policies.keep import forecast
from ctxfold.policies.keep.forecast import Network
from ctxfold.policies.keep.selection import string_tokens
from ctxfold.policies.keep.sightings import Scanner
from ctxfold.policies.keep.strings import Floats, Ints, strings_in
from ctxfold.policies.keep.texts import Origin, strings_of

SHIPPED = Path(forecast.__file__).with_name("weights.json")
RECENT_STEPS = 5
EVERY = 10
FORESIGHT = 120
DISCOUNT_STEPS = 25
UNNEEDED_SAMPLED = 0.08
HIDDEN_UNITS = 16
BATCH = 1_024
LEARNING_RATE = 0.01
DECAY = 0.025
BUDGET_TOKENS = 5_000
"""What `--validate` lets a fold keep on average."""
USES = (Origin.SHORT_ARGUMENTS, Origin.LONG_ARGUMENT, Origin.PROSE)


class Examples(NamedTuple):
    """The strings that one fold could drop."""

    project: str
    facts: dict[str, Floats]
    tokens: Floats
    weight: Floats
    """How many strings each stands for, since most unneeded ones are left out."""
    replies: list[tuple[float, Ints]]
    """Each later reply that needs any: its discount, and which."""

    @property
    def target(self) -> Floats:
        shares = np.zeros(len(self.tokens))
        for discount, needed in self.replies:
            shares[needed] += discount / len(needed)
        return shares


def read_json(path: Path) -> list:
    return json.loads(gzip.decompress(path.read_bytes()))


def read_run(path: Path) -> list[Item]:
    surface = Surface()
    for message in read_json(path):
        for item in FORMATS["openai"].read(message):
            surface.add(item)
    return surface.transcript


def keys_of(texts: list[str]) -> set[int]:
    strings = strings_in("\n".join(texts))
    whole = strings.size == np.array([len(text) for text in texts])[strings.row]
    return set(strings.key[whole].tolist())


def needs_by_step(transcript: list[Item], known: set[int]) -> list[dict[int, int]]:
    """For each reply, return the earlier strings that it uses, and when each was last seen."""
    needs: list[dict[int, int]] = [{}]
    last_seen: dict[int, int] = {}
    for item, texts in Scanner().read(transcript).items():
        if item.role == "assistant":
            used = set(strings_of(p for p in texts if p.origin in USES).key.tolist())
            needs.append({key: last_seen[key] for key in used - known if key in last_seen})
        last_seen.update(dict.fromkeys(strings_of(texts).key.tolist(), len(needs) - 1))
    return needs


def examples_of(path: Path, known: set[int]) -> Iterator[Examples]:
    transcript, reader, random = read_run(path), Scanner(), np.random.default_rng(0)
    needs = needs_by_step(transcript, known)
    replies_at = [item.number - 1 for item in transcript if item.role == "assistant"]
    for step in range(EVERY + RECENT_STEPS, len(replies_at) - RECENT_STEPS, EVERY):
        seen = reader.sightings(transcript[: replies_at[step]])
        assert seen
        stays = (seen.origin >= Origin.PROSE) | (seen.age < RECENT_STEPS)
        chosen = np.sort(np.delete(seen.latest, seen.string[stays]))
        index = {key: at for at, key in enumerate(seen.strings.key[chosen].tolist())}
        replies = []
        for delay, need in enumerate(needs[step + 1 : step + FORESIGHT], 1):
            if lost := [index[key] for key, seen in need.items() if seen <= step and key in index]:
                replies.append((np.exp(-delay / DISCOUNT_STEPS), np.sort(lost)))
        rate = np.full(len(chosen), UNNEEDED_SAMPLED)
        for _, needed in replies:
            rate[needed] = 1
        sampled = random.random(len(chosen)) < rate
        place = np.cumsum(sampled) - 1
        yield Examples(
            project=path.name.split("__")[1],
            facts=forecast.evidence(seen, chosen[sampled]),
            tokens=string_tokens(seen, chosen[sampled]),
            weight=1 / rate[sampled],
            replies=[(discount, place[needed]) for discount, needed in replies],
        )


def fit(examples: list[Examples], updates: int) -> Network:
    """Minimise cross-entropy by Adam, on batches that are half needed strings."""
    inputs = np.concatenate([forecast.as_inputs(each.facts) for each in examples]).astype(float)
    target = np.concatenate([each.target for each in examples])
    weight = np.concatenate([each.weight for each in examples]) / target.sum()
    mean, spread = inputs.mean(axis=0), inputs.std(axis=0) + 1e-3
    inputs = (inputs - mean) / spread
    halves = np.flatnonzero(target), np.flatnonzero(target == 0)
    for half in halves:
        weight[half] *= len(half) / BATCH
    random = np.random.default_rng(0)
    network = Network(
        hidden=random.normal(0, 0.1, (inputs.shape[1], HIDDEN_UNITS)),
        hidden_bias=np.zeros(HIDDEN_UNITS),
        output=random.normal(0, 0.1, HIDDEN_UNITS),
        output_bias=np.array([-7.0]),
    )
    moments = [(np.zeros_like(part), np.zeros_like(part)) for part in network]
    for update in range(1, updates + 1):
        batch = np.concatenate([random.choice(half, BATCH) for half in halves])
        slopes = gradient(network, inputs[batch], target[batch], weight[batch])
        for part, slope, (first, second) in zip(network, slopes, moments, strict=True):
            first += 0.1 * (slope - first)
            second += 0.01 * (slope**2 - second)
            stride = first / (1 - 0.9**update) / (np.sqrt(second / (1 - 0.99**update)) + 1e-8)
            part -= LEARNING_RATE * (1 - update / updates) * stride
    return network._replace(
        hidden=network.hidden / spread[:, None],
        hidden_bias=network.hidden_bias - (mean / spread) @ network.hidden,
    )


def gradient(network: Network, inputs: Floats, target: Floats, weight: Floats) -> Network:
    active = network.activations(inputs)
    error = (network.chance(inputs) - target) * weight
    hidden_error = np.outer(error, network.output) * (active > 0)
    return Network(
        hidden=inputs.T @ hidden_error + DECAY * network.hidden,
        hidden_bias=hidden_error.sum(axis=0),
        output=active.T @ error + DECAY * network.output,
        output_bias=error.sum(keepdims=True),
    )


def share_missed(examples: list[Examples], chances: list[Floats]) -> float:
    """Return the share of needy replies that lack something when the likeliest tokens are kept."""
    merits = [chance / each.tokens for each, chance in zip(examples, chances, strict=True)]
    merit = np.concatenate(merits)
    order = np.argsort(-merit)
    spent = np.cumsum(np.concatenate([each.tokens * each.weight for each in examples])[order])
    bar = merit[order][spent <= BUDGET_TOKENS * len(examples)][-1]
    outcomes = [
        (discount, merit[needed].min() < bar)
        for each, merit in zip(examples, merits, strict=True)
        for discount, needed in each.replies
    ]
    discounts, missed = np.array(outcomes).T
    return float(np.average(missed, weights=discounts))


def validate(examples: list[Examples], updates: int) -> None:
    """Print, for each project, what is missed by recency and by networks with and without it."""
    everything = fit(examples, updates)
    print(f"{'project':18}{'folds':>6}{'recency':>9}{'left out':>10}{'fitted on':>11}")
    for project in sorted({each.project for each in examples if each.replies}):
        own = [each for each in examples if each.project == project]
        others = fit([each for each in examples if each.project != project], updates)
        inputs = [forecast.as_inputs(each.facts) for each in own]
        shares = [share_missed(own, [np.exp(-each.facts["age"]) for each in own])]
        shares += [share_missed(own, list(map(net.chance, inputs))) for net in (others, everything)]
        print(f"{project:18}{len(own):6}{shares[0]:9.2f}{shares[1]:10.2f}{shares[2]:11.2f}")


def save(network: Network, names: list[str], path: Path) -> None:
    parts = {name: (part.round(4) + 0).tolist() for name, part in network._asdict().items()}
    fields = (f" {json.dumps(k)}: {json.dumps(v)}" for k, v in {"inputs": names, **parts}.items())
    path.write_text("{\n" + ",\n".join(fields).replace("], [", "],\n  [") + "\n}\n", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--known", type=Path, help="gzipped JSON: strings that need no keeping")
    parser.add_argument("--without", nargs="+", default=[], metavar="PROJECT")
    parser.add_argument("--updates", type=int, default=4_000, help="of the weights, by Adam")
    parser.add_argument("--out", type=Path, default=SHIPPED)
    parser.add_argument("--validate", action="store_true", help="leave out each project in turn")
    options = parser.parse_args()
    known = keys_of(read_json(options.known)) if options.known else set()
    paths = sorted(options.folder.glob("*__*__*.json.gz"))
    examples = [each for path in paths for each in examples_of(path, known)]
    examples = [each for each in examples if each.project not in options.without]
    if not any(each.replies for each in examples):
        parser.error(f"{options.folder} has no AGENT__PROJECT__ID.json.gz that reuses old text")
    if options.validate:
        validate(examples, options.updates)
    else:
        save(fit(examples, options.updates), list(examples[0].facts), options.out)


if __name__ == "__main__":
    main()
