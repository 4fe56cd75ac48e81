"""ctxfold in a server: real frameworks, real PostgreSQL, and a scripted model.

    python benchmarks/servers.py fleet [CONVERSATIONS]     # 200 by default
    python benchmarks/servers.py memory [CONVERSATIONS]    # 10,000 by default; Linux

`fleet` runs the conversations at once over four processes, kills one of them, and crashes the
database. `memory` serves them one after another from one process, each with a 20 kB prompt.
Both spread the conversations evenly over the three frameworks, and use the tests' agents.
"""

import gc
import os
import runpy
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))
runpy.run_path(str(TESTS / "conftest.py"))  # turns telemetry off

from hosts.drivers import FRAMEWORKS, driver_class  # noqa: E402
from hosts.fleet import run_fleet  # noqa: E402
from support.postgres import PostgresServer  # noqa: E402

from ctxfold.scripted import Reply, ScriptedModel  # noqa: E402


def fleet(server, folder, conversations=200):
    start = time.monotonic()
    findings = run_fleet(server, folder, FRAMEWORKS, conversations)
    print(f"{conversations} conversations, {findings.requests} requests")
    print(f"conversations with hidden text: {len(findings.edited)}")
    print(f"turns repeated after the kill: {findings.repeated_turns}")
    print(f"lost: {len(findings.lost)}, crossed: {len(findings.crossed)}")
    print(f"refused by the model: {findings.refused}")
    print(f"{time.monotonic() - start:.0f} s")
    return bool(findings.lost or findings.crossed or findings.refused)


def memory(server, folder, conversations=10_000):
    url = server.new_database()
    with ScriptedModel(lambda request: Reply(text="Noted."), cache=False) as model:
        agents = [driver_class(name)(model.base_url, "openai", folder, url) for name in FRAMEWORKS]
        for number in range(1, conversations + 1):
            agents[number % len(agents)].turn(f"Report {number}. " + "figure " * 2_850)
            model.requests.clear()
            if number % max(conversations // 10, 1) == 0:
                print(f"{number:>6} conversations: {resident_megabytes():.0f} MB", flush=True)
    return len(agents[0].conversations.names()) != conversations


def resident_megabytes():
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


if __name__ == "__main__":
    command, *count = sys.argv[1:] or [""]
    if command not in ("fleet", "memory"):
        sys.exit(__doc__)
    with PostgresServer() as server, tempfile.TemporaryDirectory() as folder:
        sys.exit(globals()[command](server, Path(folder), *map(int, count)))
