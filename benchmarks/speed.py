"""Times ctxfold beside the fastest peer, OpenAI's ToolOutputTrimmer with SQLiteSession.

    python benchmarks/speed.py [peer | memory | operations] [--sizes 200 2000] [--recorded FOLDER]

Times are CPU milliseconds unless they say otherwise. Needs the `dev` extra.
"""

import argparse
import asyncio
import gc
import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from histories import arrivals, generate
from timing import cpu

from ctxfold import Context

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", OPENBLAS_NUM_THREADS="1")
MODEL = "deepseek-flash"
CLAUDE = "claude-sonnet-4-5"
MEASURED_SHARE = 0.25
"""The mean is over the last quarter of a run's steps, so that it holds several folds."""
FEWEST_MESSAGES = 6_000
"""Short runs are repeated with other seeds up to this, or one fold would decide their mean."""
PEER_SAMPLES = 100
STEPS_PER_TURN = 50
wait = asyncio.new_event_loop().run_until_complete


def in_new_processes(*programs, runs=7):
    """Return the median time of each program, given as its set-up and its work."""

    def run(setup, work):
        timed = f"t = time.process_time()\n{work}\nprint(time.process_time() - t)"
        return float(
            subprocess.check_output([sys.executable, "-c", f"import time\n{setup}\n{timed}"])
        )

    rounds = [[run(*program) for program in programs] for _ in range(runs)]
    return [statistics.median(times) * 1e3 for times in zip(*rounds, strict=True)]


def our_steps(batches, path, format="openai"):
    """Yield the time of each step. Anthropic's format goes to Claude, so it gets cache marks."""
    history, is_claude = [], format == "anthropic"
    body = {"model": CLAUDE, "max_tokens": 4_000, "system": "You fix bugs.", "messages": history}
    with Context(path, session="s", model=CLAUDE if is_claude else MODEL, format=format) as context:
        for batch in batches:
            history += batch
            yield cpu(context.prepare_body, body) if is_claude else cpu(context.prepare, history)


def peer_steps(batches, path, sampled):
    """The same, with None outside the sample: the trimmer keeps no state between steps."""
    from agents import Agent, SQLiteSession
    from agents.extensions.tool_output_trimmer import ToolOutputTrimmer
    from agents.run_config import CallModelData, ModelInputData

    session, trim, agent = SQLiteSession("s", path), ToolOutputTrimmer(), Agent(name="a")
    items = []

    def trimming():
        return cpu(lambda: trim(CallModelData(ModelInputData(items, None), agent, None)))

    with closing(session):
        for index, batch in enumerate(batches):
            items += batch
            storing = cpu(lambda: wait(session.add_items(batch)))
            yield storing + trimming() if index in sampled else None


def steps_in_turns(history, format, our_path, peer_path):
    """Return both sides' times. They take turns, since a machine's speed drifts."""
    ours, theirs = arrivals(history, format), arrivals(history, "responses")
    first = len(ours) - int(len(ours) * MEASURED_SHARE)
    sampled = range(first, len(ours), max((len(ours) - first) // PEER_SAMPLES, 1))
    sides = {our_steps(ours, our_path, format): [], peer_steps(theirs, peer_path, sampled): []}
    for _ in range(0, len(ours) + 1, STEPS_PER_TURN):
        for steps, times in sides.items():
            times += islice(steps, STEPS_PER_TURN)
    return [[spent for spent in times[first:] if spent] for times in sides.values()]


def reopenings(our_path, peer_path):
    """Imports and the price table are paid first, for both sides."""
    yield (
        f"import numpy\nfrom ctxfold import Context\nContext(':memory:', model={MODEL!r})",
        f"c = Context({str(our_path)!r}, session='s', model={MODEL!r})\n"
        "c.prepare([*c.history(), {'role': 'user', 'content': f'Go on {time.time()}'}])",
    )
    yield (
        "import asyncio\nfrom agents import Agent, SQLiteSession\n"
        "from agents.extensions.tool_output_trimmer import ToolOutputTrimmer\n"
        "from agents.run_config import CallModelData, ModelInputData",
        f"items = asyncio.run(SQLiteSession('s', {str(peer_path)!r}).get_items())\n"
        "ToolOutputTrimmer()(CallModelData(ModelInputData(items, None), Agent(name='a'), None))",
    )


def memory_share(history):
    """Return the memory that a context keeps after a run, as a share of the history's own."""
    tracemalloc.start()
    copy = json.loads(json.dumps(history))
    own, sent = tracemalloc.get_traced_memory()[0], []
    with (
        tempfile.TemporaryDirectory() as folder,
        Context(Path(folder, "s.db"), session="s", model=MODEL) as context,
    ):
        for batch in arrivals(copy, "openai"):
            sent += batch
            context.prepare(sent)
        gc.collect()
        extra = tracemalloc.get_traced_memory()[0] - own
    tracemalloc.stop()
    return extra / own


def row(name, ours, peer=None):
    beside = f"{peer:10.2f}{ours / peer:8.2f}" if peer else ""
    print(f"{name:52}{ours:10.2f}{beside}", flush=True)


def beside_peer(name, histories, formats=("openai",)):
    for format in formats:
        with tempfile.TemporaryDirectory() as folder:
            ours, peer = [], []
            for number, history in enumerate(histories):
                paths = Path(folder, f"ours{number}.db"), Path(folder, f"peer{number}.db")
                our_times, peer_times = steps_in_turns(history, format, *paths)
                ours, peer = ours + our_times, peer + peer_times
            row(f"{name}: a step, {format}", statistics.mean(ours), statistics.mean(peer))
            if format == "openai":
                row(f"{name}: MB on disk", *(path.stat().st_size / 1e6 for path in paths))
                row(f"{name}: reopening", *in_new_processes(*reopenings(*paths)))


def largest_recorded(folder):
    for path in sorted(folder.glob("*.json.gz") if folder else (), key=os.path.getsize)[-3:]:
        history = json.loads(gzip.decompress(path.read_bytes()))
        yield f"{path.name[:16]}, {len(history)} messages", history


def peer_table(options):
    print(f"{'':52}{'ctxfold':>10}{'peer':>10}{'ratio':>8}")
    list(our_steps(arrivals(generate(400, seed=1), "openai"), ":memory:"))  # pays for lazy imports
    for size in options.sizes:
        seeds = range(options.seed, options.seed + max(FEWEST_MESSAGES // size, 1))
        histories = [generate(size, seed) for seed in seeds]
        beside_peer(f"{size} messages", histories, options.formats)
    for name, history in largest_recorded(options.recorded):
        beside_peer(name, [history])
    row("import", *in_new_processes(("", "from ctxfold import Context"), ("", "import agents")))


def memory_table(options):
    list(our_steps(arrivals(generate(400, seed=1), "openai"), ":memory:"))
    generated = ((f"{size} messages", generate(size, options.seed)) for size in options.sizes[1:])
    for name, history in chain(generated, largest_recorded(options.recorded)):
        row(f"{name}: extra / own memory", memory_share(history))


def operations(history, folder):
    """Yield the name and the time of everything else that users call."""
    store, run = Path(folder, "s.db"), Path(folder, "run.json")
    list(our_steps(arrivals(history, "openai"), store))
    run.write_text(json.dumps(history))
    with Context(store, session="s", model=MODEL) as context:
        context.prepare(history)
        listing = context.run_tool("dcp_context", {})
        span = json.loads(listing[listing.rindex("{") :])
        calls = {
            "dcp_context": {},
            "recall": {"ref": "m0003"},
            "search_history": {"query": "where is the decoder for unicode escapes defined?"},
            "compress": {"topic": "all", "content": [{**span, "summary": "Read many modules."}]},
        }
        for name, arguments in calls.items():
            yield name, cpu(lambda: context.run_tool(name, arguments))
        yield "recall, a page of a block", cpu(lambda: context.run_tool("recall", {"ref": "b1"}))
        lines = ["context", "stats", "manual on", "sweep", "show b1", "show b1 --raw"]
        for line in [*lines, "decompress b1 --into-context", "recompress b1"]:
            yield f"/dcp {line}", cpu(lambda: context.command(line))
    commands = [
        ["list"],
        ["stats", "s"],
        ["search", "decoder"],
        ["export", "s"],
    ]
    for name, *rest in commands:
        yield f"ctxfold sessions {name} (wall)", wall("sessions", name, store, *rest)
    yield "ctxfold replay (wall)", wall("replay", run)


def wall(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "ctxfold", *arguments], check=True, capture_output=True)
    return (time.perf_counter() - start) * 1e3


def operations_table(options):
    print(f"{'':52}{'5,000':>10}{'500':>10}{'growth':>8}")
    times = []
    for size in (5_000, 500):
        with tempfile.TemporaryDirectory() as folder:
            times.append(dict(operations(generate(size, options.seed), folder)))
    for name in times[0]:
        row(name, times[0][name], times[1][name])


def main():
    tables = {"peer": peer_table, "memory": memory_table, "operations": operations_table}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("table", nargs="?", choices=tables)
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 2_000, 20_000])
    parser.add_argument("--formats", nargs="+", default=["openai", "anthropic", "responses"])
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--recorded", type=Path, help="a folder of chat message lists, *.json.gz")
    options = parser.parse_args()
    for name in [options.table] if options.table else tables:
        tables[name](options)


if __name__ == "__main__":
    main()
