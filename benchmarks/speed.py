"""Times ctxfold beside the fastest peer, OpenAI's ToolOutputTrimmer with SQLiteSession.

    python benchmarks/speed.py [peer | operations] [--sizes 200 2000 20000] [--recorded FOLDER]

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
from pathlib import Path

from histories import arrivals, generate

from ctxfold import Context

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", OPENBLAS_NUM_THREADS="1")
MODEL = "deepseek-flash"
MEASURED_SHARE = 0.25
"""The mean is over the last quarter of a run's steps, so that it holds several folds."""
PEER_SAMPLES = 100
wait = asyncio.new_event_loop().run_until_complete


def cpu(work):
    start = time.process_time()
    work()
    return (time.process_time() - start) * 1e3


def in_new_process(setup, work, runs=3):
    code = f"import time\n{setup}\nt = time.process_time()\n{work}\nprint(time.process_time() - t)"
    outputs = (subprocess.check_output([sys.executable, "-c", code]) for _ in range(runs))
    return statistics.median(float(output) for output in outputs) * 1e3


def our_steps(batches, path, format="openai"):
    history, times = [], []
    with Context(path, model=MODEL, format=format) as context:
        for batch in batches:
            history += batch
            times.append(cpu(lambda: context.prepare(history)))
    return statistics.mean(times[-int(len(times) * MEASURED_SHARE) :])


def peer_steps(batches, path):
    """The peer keeps no state between steps, so a sample of the same steps gives its mean."""
    from agents import Agent, SQLiteSession
    from agents.extensions.tool_output_trimmer import ToolOutputTrimmer
    from agents.run_config import CallModelData, ModelInputData

    session, trim, agent = SQLiteSession("s", path), ToolOutputTrimmer(), Agent(name="a")
    measured = int(len(batches) * MEASURED_SHARE)
    sampled = set(range(len(batches) - measured, len(batches), max(measured // PEER_SAMPLES, 1)))
    items, times = [], []
    for index, batch in enumerate(batches):
        items += batch
        spent = cpu(lambda: wait(session.add_items(batch)))
        if index in sampled:
            times.append(
                spent + cpu(lambda: trim(CallModelData(ModelInputData(items, None), agent, None)))
            )
    session.close()
    return statistics.mean(times)


def our_reopening(path):
    """Imports and the price table are paid first, for both sides."""
    setup = f"import numpy\nfrom ctxfold import Context\nContext(':memory:', model={MODEL!r})"
    work = (
        f"c = Context({str(path)!r}, model={MODEL!r})\n"
        "c.prepare([*c.history(), {'role': 'user', 'content': f'Go on {time.time()}'}])"
    )
    return in_new_process(setup, work)


def peer_reopening(path):
    setup = (
        "import asyncio\nfrom agents import Agent, SQLiteSession\n"
        "from agents.extensions.tool_output_trimmer import ToolOutputTrimmer\n"
        "from agents.run_config import CallModelData, ModelInputData"
    )
    work = (
        f"items = asyncio.run(SQLiteSession('s', {str(path)!r}).get_items())\n"
        "ToolOutputTrimmer()(CallModelData(ModelInputData(items, None), Agent(name='a'), None))"
    )
    return in_new_process(setup, work)


def memory_share(history):
    """Return the memory that a context keeps after a run, as a share of the history's own."""
    tracemalloc.start()
    copy = json.loads(json.dumps(history))
    own, sent = tracemalloc.get_traced_memory()[0], []
    with (
        tempfile.TemporaryDirectory() as folder,
        Context(Path(folder, "s.db"), model=MODEL) as context,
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


def beside_peer(name, history, formats=("openai",)):
    with tempfile.TemporaryDirectory() as folder:
        peer_path, paths = Path(folder, "peer.db"), {f: Path(folder, f"{f}.db") for f in formats}
        peer = peer_steps(arrivals(history, "responses"), peer_path)
        for format, path in paths.items():
            row(
                f"{name}: a step, {format}",
                our_steps(arrivals(history, format), path, format),
                peer,
            )
        row(
            f"{name}: MB on disk",
            *(path.stat().st_size / 1e6 for path in (paths["openai"], peer_path)),
        )
        row(f"{name}: reopening", our_reopening(paths["openai"]), peer_reopening(peer_path))


def peer_table(options):
    print(f"{'':52}{'ctxfold':>10}{'peer':>10}{'ratio':>8}")
    our_steps(arrivals(generate(400, seed=1), "openai"), ":memory:")  # pays for lazy imports
    for size in options.sizes:
        beside_peer(
            f"{size} messages", generate(size, options.seed), ("openai", "anthropic", "responses")
        )
    for path in (
        sorted(options.recorded.glob("*.json.gz"), key=os.path.getsize)[-3:]
        if options.recorded
        else ()
    ):
        beside_peer(path.name[:30], json.loads(gzip.decompress(path.read_bytes())))
    row(
        "import",
        in_new_process("", "from ctxfold import Context"),
        in_new_process("", "import agents"),
    )
    for size in options.sizes[1:]:
        row(
            f"{size} messages: extra memory / history's", memory_share(generate(size, options.seed))
        )


def operations(history, folder):
    """Yield the name and the time of everything else that users call."""
    store, run = Path(folder, "s.db"), Path(folder, "run.json")
    our_steps(arrivals(history, "openai"), store)
    run.write_text(json.dumps(history))
    with Context(store, model=MODEL) as context:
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
        ["stats", "default"],
        ["search", "decoder"],
        ["export", "default"],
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
    tables = {"peer": peer_table, "operations": operations_table}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("table", nargs="?", choices=tables)
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 2_000, 20_000])
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--recorded", type=Path, help="a folder of chat message lists, *.json.gz")
    options = parser.parse_args()
    for name in [options.table] if options.table else tables:
        tables[name](options)


if __name__ == "__main__":
    main()
