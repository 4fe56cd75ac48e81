"""Times the inspector's pages on a large store: python benchmarks/inspector.py [STORE]

The store has 1,000 conversations of 200 messages, and one of 20,000. It is made if it is missing.
"""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

from histories import generate
from timing import cpu

from ctxfold import Context
from ctxfold.inspector.site import Site
from ctxfold.store import SessionLog, open_database


def play(database, name, history):
    with Context(database, session=name, model="claude-sonnet-5-5") as context:
        for end, message in enumerate(history):
            if message["role"] == "assistant":
                request = context.prepare(history[:end])
                request.record({"input_tokens": 50, "cache_read_input_tokens": request.tokens})


def fill(database):
    database.execute("PRAGMA synchronous = OFF")
    play(database, "long", generate(20_000))
    play(database, "0", generate(200))
    log = SessionLog(database, "0")
    records = [log.record(seq).events for seq in range(1, database.head("0").seq + 1)]
    for copy in range(1, 1_000):
        log = SessionLog(database, str(copy))
        for record in records:
            log.append(record)


def main(path):
    is_new = not path.exists()
    with closing(open_database(path)) as database:
        if is_new:
            fill(database)
        site = Site(database)

        def show(page, query):
            assert site.respond(page, query).status == 200

        for label, page, query in [
            ("the list", "", {}),
            ("the list again", "", {}),
            ("a check for news", "version", {}),
            ("200 messages", "conversation", {"name": "7"}),
            ("20,000 messages", "conversation", {"name": "long"}),
            ("the same again", "conversation", {"name": "long"}),
            ("another of its requests", "conversation", {"name": "long", "request": "8000"}),
            ("the next request", "conversation", {"name": "long", "request": "8001"}),
            ("a search of it", "search", {"name": "long", "q": "no such text"}),
        ]:
            print(f"{label:<24}{cpu(show, page, query):>7,.0f} ms of CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1] if sys.argv[1:] else f"{folder}/large.db"))
