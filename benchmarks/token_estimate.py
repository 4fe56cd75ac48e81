"""Compares ctxfold's token counts with those that providers reported in recorded runs.

    python benchmarks/token_estimate.py FOLDER

FOLDER/chat/AGENT__RUN.json.gz holds a run's OpenAI chat messages, and FOLDER/usage/AGENT__RUN.json
holds `[seconds, prompt tokens, cached tokens]` for each of its replies.

A log lacks the system prompt and the tools, so the plain estimate is judged by how much the prompt
grew. It also lacks encrypted reasoning and reminders, which therefore count as our error. A run is
followed until its agent first compacts.
"""

import gzip
import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median, quantiles

from ctxfold import Context, Profile, Usage

COMPACTED = 0.8
"""A prompt that falls below this share of the one before it was compacted."""


def requests(chat, usage):
    """Yield each request's history, and the provider's count of its prompt."""
    messages, before = json.loads(gzip.decompress(chat.read_bytes())), 0
    replies = (n for n, message in enumerate(messages) if message["role"] == "assistant")
    for end, (_, counted, _) in zip(replies, json.loads(usage.read_bytes()), strict=True):
        if counted < COMPACTED * before:
            return
        yield messages[:end], counted
        before = counted


def predictions(run, *, record):
    with Context(":memory:", model=Profile(window=10_000_000), strategy="off") as context:
        for history, counted in run:
            request = context.prepare(history)
            request.record(Usage(counted) if record else None)
            yield request.tokens


def main(folder):
    growth, errors = defaultdict(list), defaultdict(list)
    for usage in sorted((folder / "usage").glob("*.json")):
        agent = usage.name.partition("__")[0]
        run = list(requests(folder / "chat" / f"{usage.name}.gz", usage))
        counts = [counted for _, counted in run]
        first, last = predictions([run[0], run[-1]], record=False)
        growth[agent].append((last - first) / (counts[-1] - counts[0]))
        pairs = list(zip(predictions(run, record=True), counts, strict=True))[1:]
        errors[agent] += (abs(ours / counted - 1) for ours, counted in pairs)
    if not growth:
        sys.exit(f"There are no runs in {folder / 'usage'}.")
    print("| Agent | Runs, requests | Estimate / count | Error with usage: median, 99%, worst |")
    print("|---|---|---|---|")
    for agent, ratios in growth.items():
        missed = errors[agent]
        spread = f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
        error = f"{median(missed):.2%}, {quantiles(missed, n=100)[-1]:.1%}, {max(missed):.0%}"
        print(f"| {agent} | {len(ratios)}, {len(missed):,} | {spread} | {error} |")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
