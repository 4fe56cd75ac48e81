"""Appends to a session without end, and prints its length each time `prepare` has returned.

python -m support.store_writer STORE SESSION [STEPS]
"""

import itertools
import sys

from support.dialects import CHAT, rows

from ctxfold import Context, Profile


def open_writer(store, session):
    options = {"strategy": "summary", "summarize": lambda request: "The shards were read."}
    return Context(store, session=session, model=Profile(window=4_000), **options)


def history_of(session, length):
    history = [CHAT.user(f"Check {session}.")]
    while len(history) < length:
        history += next_step(session, history)
    return history[:length]


def next_step(session, history):
    return CHAT.step("c", "read", {}, rows(f"{session}{len(history)}", 90))


def write(store, session, steps=None, acknowledge=lambda length: None):
    with open_writer(store, session) as context:
        history = context.history() or history_of(session, 1)
        for _ in itertools.islice(itertools.count(), steps):
            history += next_step(session, history)
            request = context.prepare(history)
            acknowledge(len(history))
            request.record({"prompt_tokens": request.tokens})


if __name__ == "__main__":
    store, session, *steps = sys.argv[1:]
    write(store, session, int(steps[0]) if steps else None, lambda n: print(n, flush=True))
