"""Writes a small store that holds every kind of event: python -m support.format_one FILE"""

import sys

from support.contexts import compress, cut
from support.dialects import CHAT, reading_session

from ctxfold import Context, Profile, Summary

HISTORY = [CHAT.system("检查 \udc80"), *reading_session(steps=7, lines=30)]


def open_sample(file):
    return Context(
        file,
        session="default",
        model=Profile(window=20_000),
        summarize=lambda request: Summary("Six shards are clean.", {"prompt_tokens": 900}),
        config={"retain_recent_steps": 0},
        clock=lambda: 0,
    )


def write(file):
    with open_sample(file) as context:
        context.save(HISTORY[:10])
        context.prepare([*HISTORY[:2], *HISTORY[4:12]])
        context.prepare([*HISTORY, *CHAT.step("big", "read", {}, "x " * 40_000)])
        context.recover(RuntimeError("prompt is too long"))
        context.prepare(HISTORY[:8]).record({"prompt_tokens": 1_400})
        compress(context, "Shards 0 and 1 are clean.", startRef="m0004", endRef="m0008")
        context.restore("m0003")
        cut(context, HISTORY)


if __name__ == "__main__":
    write(sys.argv[1])
