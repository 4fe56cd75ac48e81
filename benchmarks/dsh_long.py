"""Long runs on the real dsh, with a scripted model. Needs the `dev` extra.

python benchmarks/dsh_long.py wall     1,000 steps with and without the plugin
python benchmarks/dsh_long.py tight    the same in a real window far below the advertised one
python benchmarks/dsh_long.py step     the plugin's time in a step that writes nothing
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.dsh import Dsh, is_summary_request

from ctxfold.scripted import HttpError, Reply

TASK = "Read every shard, and never write to vendor/."
LINES = 30


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        dsh = Dsh(Path(folder))
        with dsh.model:
            yield dsh


def long_run(steps, plugin, window=None):
    with scratch() as dsh:
        dsh.model.window, dsh.summarise = window, lambda request: HttpError(400, "scripted refusal")
        replies, start = dsh.work(steps, lines=LINES), time.perf_counter()
        with dsh.host(plugin, probe={"meter": False}) as session:
            finish = session.run(TASK, *replies).finish_reason
        asked = [request for request in dsh.model.requests if not is_summary_request(request)]
        figures = {
            "finish": finish,
            "seconds": round(time.perf_counter() - start, 1),
            "refused": sum(request.status != 200 for request in asked),
            "summaries_asked": len(dsh.model.requests) - len(asked),
            "task_verbatim": TASK in dsh.last.text,
            "log_bytes_on_disk": dsh.log_path().stat().st_size,
            "log_bytes_unpacked": sum(len(json.dumps(event)) for event in dsh.events()),
        }
        dsh.verify()
        return figures


def compare(steps, window):
    ours, plain = long_run(steps, {}, window), long_run(steps, None)
    ratios = {
        key: round(ours[key] / plain[key], 2) for key in ours if key.startswith(("sec", "log"))
    }
    return {"with": ours, "without, in the whole window": plain, "ratio": ratios}


def idle_step(events=20_000):
    """Time the pre-step hook from outside the shim, in one run that grows to `events`."""
    with scratch() as dsh:
        with dsh.host({}, probe={"meter": False, "timeSteps": True}) as session:
            # A step of eight parallel calls logs 19 events.
            steps = [
                [dsh.emit_call(f"{n}.{i} ok") for i in range(8)] for n in range(events // 19 + 25)
            ]
            session.run(TASK, *(Reply(calls=calls) for calls in steps))
        timings = dsh.probed()
    return {
        f"median ms at {size} events": round(
            statistics.median(
                t["ms"] for t in sorted(timings, key=lambda t: abs(t["events"] - size))[:21]
            ),
            2,
        )
        for size in (200, events // 10, events)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", choices=["wall", "tight", "step"])
    parser.add_argument("--steps", type=int, default=1_000)
    options = parser.parse_args()
    window = 40_000 if options.what == "tight" else None
    print(
        json.dumps(
            idle_step() if options.what == "step" else compare(options.steps, window), indent=1
        )
    )


if __name__ == "__main__":
    main()
