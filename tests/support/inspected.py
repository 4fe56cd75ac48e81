"""A stored run with a fold, a shortened result and a recall, and a server that shows it."""

import threading
from contextlib import closing, contextmanager

from support.dialects import CHAT, rows

from ctxfold import Context, Profile
from ctxfold.inspector.server import InspectorServer
from ctxfold.inspector.site import Site
from ctxfold.store import open_database


class StoredRun:
    """`text` goes into everything that a user, a tool or a model supplies."""

    def __init__(self, store, session="build", text="", **options):
        model = Profile(window=9_000, input=3, output=15, name=f"model {text}"[:60])
        self.context = Context(store, session=session, model=model, **options)
        self.history, self.text, self.sent = [CHAT.user(f"{text} Check every shard.")], text, []

    def ask(self):
        tools = [*self.context.tools, {"name": self.text}]
        request = self.context.prepare(self.history, tools=tools, system=f"Be brief. {self.text}")
        usage = {"prompt_tokens": request.tokens, "prompt_cache_hit_tokens": request.tokens // 2}
        request.record(usage | {"completion_tokens": 20})
        self.sent.append(request)
        return request

    def read(self, steps):
        for _ in range(steps):
            self.ask()
            shard = len(self.history) // 2
            output = f"{self.text}\n{rows(f'shard{shard}', 100)}"
            self.history += CHAT.step(f"c{shard}", f"read{self.text}", {"n": shard}, output)
        return self

    def look_up(self, tool, **arguments):
        self.ask()
        output = self.context.run_tool(tool, arguments)
        self.history += CHAT.step(f"c{len(self.history)}", tool, arguments, output)
        return self

    def first_fold(self):
        """Return the number of the request that first lacked the fourth shard's text."""
        shown = [CHAT.text(request.messages) for request in self.sent]
        return next(n for n, text in enumerate(shown, 1) if n > 4 and "shard3 50:" not in text)


@contextmanager
def serving(store):
    with (
        closing(open_database(store, create=False)) as database,
        InspectorServer(Site(database)) as server,
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
