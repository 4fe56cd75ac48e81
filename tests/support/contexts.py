"""Short ways to set up a `Context` and to act on it as a model would."""

import json
import re
from contextlib import contextmanager

import pytest
from support.dialects import CHAT

from ctxfold import Context, ContextError, Profile


def open_context(dialect=CHAT, window=100_000, store=":memory:", config=None, **options):
    """Open a context in which even the newest step may be compressed."""
    options.setdefault("model", Profile(window=window))
    options.setdefault("session", "default")
    config = {"retain_recent_steps": 0} | (config or {})
    return Context(store, format=dialect.name, config=config, **options)


class Summariser:
    """Gives each answer in turn, and the last one from then on. An exception is raised."""

    def __init__(self, *answers):
        self.answers, self.requests = list(answers or ["The shards were read."]), []

    def __call__(self, request):
        self.requests.append(request)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if isinstance(answer, BaseException):
            raise answer
        return answer


def offered_range(text):
    return json.loads(re.search(r'\{"startRef.*\}', text)[0])


def compress(context, summary="The shards were read.", **span):
    """Compress the given range, or else the one that `dcp_context` offers."""
    span = span or offered_range(context.run_tool("dcp_context"))
    return context.run_tool("compress", {"topic": "work", "content": [span | {"summary": summary}]})


def cut(context, history):
    """Return the request after a transition that was asked for."""
    context.save(history)
    context.new_window()
    return context.prepare(history)


@contextmanager
def fails_with(code, words=""):
    with pytest.raises(ContextError, match=words or None) as caught:
        yield caught
    assert caught.value.code == code, caught.value
