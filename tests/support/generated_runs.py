"""Seeded agent runs through `Context`, recorded so that each promise can be checked on them.

A seed picks the window, the habits of the agent and its caller, and the state of the summariser.
Every text carries a tag such as `#12#` that occurs nowhere else.
"""

import copy
import json
import random
import re
from contextlib import closing
from dataclasses import dataclass, field
from itertools import starmap

from support.dialects import DIALECTS
from support.provider_rules import count_tokens, signatures

from ctxfold import Context, ContextError, Profile, Summary
from ctxfold.store import open_database
from ctxfold.store.database import Row

ALPHABETS = (
    ["parse", "the", "config", "and", "retry", "build", "with", "a", "clean", "cache"],
    ["配置", "文件", "已经", "更新", "，", "测试", "失败", "了", "🙂"],
    ['{"id":', "4711,", '"ok":', "true},", "0x9F3A", "[1,2]"],
    [
        "\udc80",
        "\ud83d",
        "\x00",
        "\x1b[0m",
        "```",
        "````",
        "\r",
        "[ctxfold:",
        "m0002",
        "</protect>",
    ],
)
PAGE_FOOTER = re.compile(r"\n\[ctxfold: \d+ more characters; [^\n]* with offset (\d+)\]\Z")


@dataclass
class Exchange:
    """One `prepare`, and what the provider finally accepted."""

    history: list
    request: object
    extends: bool
    """Only messages were added since the exchange before."""
    broken: bool
    refusals: int
    summaries: int
    """How many summary requests the run had made by its end."""
    time: float


@dataclass
class Run:
    format: str
    strategy: str
    seed: int
    exchanges: list = field(default_factory=list)
    summary_requests: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    abandoned: set = field(default_factory=set)
    """The tags of messages that a fork has left behind."""
    reopenings: list = field(default_factory=list)
    """Pairs of what the live context and a cold one had to show."""
    cold_requests: list = field(default_factory=list)
    """Pairs of what the live context prepared, and a cold one on a copy of its store."""
    mutated: bool = False

    def __post_init__(self):
        self.random = pick = random.Random(f"{self.format} {self.strategy} {self.seed}")
        self.dialect = DIALECTS[self.format]
        self.window = pick.choice([4_000, 4_000, 8_000, 16_000, 100_000])
        self.binds = self.format == "anthropic" and pick.random() < 0.4
        self.summariser = pick.choice(["works", "works", "flaky", "down", None])
        if self.strategy == "summary":
            self.summariser = pick.choice(["works", "works", "flaky"])
        self.chatty, self.messy, self.giants, self.marks = (pick.random() < 0.35 for _ in range(4))
        self.thinking = pick.choice([0, 0.01, 0.3, 1])
        """How often it thinks within a turn. Unless never, it does so at the start of each."""
        self.recent = pick.choice([0, 1, 5])
        self.now, self._tags, self._outputs = 0.0, 0, []
        self._extends = self._broken = False
        self.database = open_database(":memory:")
        self.context = self.open()
        self.history = [self.dialect.system("You maintain a parser." + self.context.guidance)]

    def __repr__(self):
        return f"Run({self.format!r}, {self.strategy!r}, {self.seed})"

    def open(self, database=None):
        return Context(
            database or self.database,
            session="run",
            model=Profile(window=self.window, binds_reasoning=self.binds, cache_seconds=300),
            format=self.format,
            strategy=self.strategy,
            summarize=self._summarize if self.summariser else None,
            config={"retain_recent_steps": self.recent, "min_net_savings_tokens": 32},
            clock=lambda: self.now,
        )

    def play(self, steps):
        self.history.append(
            self.dialect.user(self._words(30) + f" <protect>{self._words(4)}</protect>")
        )
        for _ in range(steps):
            if not self._ask():
                break
            if self.random.random() < 0.2 and self._interfere():
                continue
            self._answer()
        self.context.save(self.history)
        self._reopen()
        return self

    def _words(self, count, alphabet=None):
        self._tags += 1
        words = self.random.choices(alphabet or self.random.choice(ALPHABETS[:2]), k=count)
        lines = (" ".join(words[start : start + 9]) for start in range(0, count, 9))
        return f"#{self._tags}# " + "\n".join(lines) + f" #{self._tags}#"

    def _size(self, *usual):
        giant = self.giants and self.random.random() < 0.1
        scale = min(self.window, 16_000)
        return scale if giant else self.random.choice(usual) * scale // 4_000

    def _summarize(self, request):
        self.summary_requests.append(request)
        if count_tokens(request.messages, request.tools) > self.window:
            raise RuntimeError("prompt is too long")
        if self.summariser == "down":
            raise TimeoutError("SUMMARISER FAULT")
        if self.summariser == "flaky" and self.random.random() < 0.4:
            faults = ["", Summary("SUMMARISER FAULT", None, "length"), "SUMMARISER FAULT " * 9_000]
            return self.random.choice(faults)
        return "Work goes on."

    def _sent_history(self):
        """Return the history, with a cache mark on its last block if this caller sets one."""
        last = self.history[-1]
        if not (self.marks and self.format == "anthropic" and last["role"] == "user"):
            return list(self.history)
        blocks = last["content"]
        blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
        marked = {**blocks[-1], "cache_control": {"type": "ephemeral"}}
        return [*self.history[:-1], {**last, "content": [*blocks[:-1], marked]}]

    def _prepare(self, history, tools):
        if len(self.exchanges) % 8 != 7:
            return self.context.prepare(history, tools=tools)
        # The cold context must meet the same summariser, and leave no trace in this run.
        luck, asked = self.random.getstate(), len(self.summary_requests)
        with closing(copy_of(self.database, "run")) as database:
            try:
                cold = self.open(database).prepare(history, tools=tools).messages
            except ContextError as error:
                cold = error.code
        self.random.setstate(luck)
        del self.summary_requests[asked:]
        request = self.context.prepare(history, tools=tools)
        self.cold_requests.append((request.messages, cold))
        return request

    def _ask(self):
        history, tools = self._sent_history(), self.context.tools
        before, refusals = copy.deepcopy(history), 0
        for _ in range(20):
            try:
                request = self._prepare(history, tools)
                while (size := count_tokens(request.messages, tools)) > self.window:
                    if self.strategy in ("dcp", "off"):
                        break
                    refusals += 1
                    error = RuntimeError(f"prompt is too long: {size} tokens > {self.window}")
                    request = self.context.recover(error)
                break
            except ContextError as error:
                self.errors.append(error)
                self._extends = False
                if error.code != "summary_failed":
                    return False
        else:
            return False
        request.record({"prompt_tokens": size, "prompt_cache_hit_tokens": size // 2})
        self.mutated |= history != before
        state = (self._extends, self._broken, refusals, len(self.summary_requests), self.now)
        self.exchanges.append(Exchange(history, request, *state))
        self._extends = True
        self.now += 1_000 if self.random.random() < 0.05 else 1
        return True

    def _answer(self):
        pick, dialect = self.random, self.dialect
        opens_turn = dialect.read(self.exchanges[-1].request.messages[-1:])[-1].role != "result"
        thinks = self.thinking and (opens_turn or pick.random() < self.thinking)
        thinking = self._words(12) if thinks else ""
        signature = signatures(self.exchanges[-1].request.messages)[-1] if self.binds else "sig"
        if pick.random() < (0.8 if self.chatty else 0.1 * (self.seed % 2)):
            self.history += dialect.reply(self._words(self._size(5, 60)), (), thinking, signature)
            said = self._words(self._size(5, 80) if self.chatty else 8)
            self.history.append(dialect.user(said, image=self.chatty and pick.random() < 0.05))
            return
        calls = self._own_call() or [self._call(n) for n in range(pick.choice([1, 1, 1, 2, 4]))]
        text = self._words(pick.choice([4, 40])) if pick.random() < 0.5 else ""
        reply = dialect.reply(text, calls, thinking, signature)
        outputs = [(call_id, self._output(name, arguments)) for call_id, name, arguments in calls]
        if self.messy and pick.random() < 0.25:
            self.history += self._damaged(reply, outputs)
            self._broken = True
        else:
            then = self._words(6) if pick.random() < 0.05 else ""
            image = calls[0][1] == "read" and pick.random() < 0.05
            self.history += reply + dialect.results(outputs, image, then)

    def _call(self, position):
        call_id = f"c{position}" if self.messy else f"c{self._tags}_{position}"
        name = self.random.choices(["read", "write", "skill", "todo_write"], [20, 4, 1, 1])[0]
        arguments = {"path": f"f{self.random.randrange(5)}.py"}
        if name == "write":
            arguments["text"] = self._words(self._size(20, 200))
        return call_id, name, arguments

    def _own_call(self):
        pick, names = self.random, sorted(self.context.tool_names)
        if not names or pick.random() > 0.3:
            return []
        name = pick.choice([*names, "recall", *(["compress"] * 2 if "compress" in names else [])])
        ref = f"m{pick.randint(1, len(self.dialect.read(self.history[1:]))):04d}"
        arguments = {
            "recall": {"ref": ref},
            "search_history": {"query": f"#{pick.randint(1, self._tags)}#"},
            "notes": {"action": "append", "text": self._words(5)},
        }.get(name, {})
        if name == "compress":
            offer = re.search(r'\{"startRef.*\}$', self.context.run_tool("dcp_context"))
            span = json.loads(offer[0]) if offer else {"startRef": "m0002", "endRef": ref}
            arguments = {"topic": "earlier work", "content": [{**span, "summary": "It went well."}]}
            self._extends = False
        return [(f"own{self._tags}_{len(self.history)}", name, arguments)]

    def _output(self, name, arguments):
        if name in self.context.tool_names:
            return self.context.run_tool(name, arguments)
        if name != "read":
            return self._words(6)
        if self._outputs and self.random.random() < 0.2:
            return self.random.choice(self._outputs)
        self._outputs.append(self._words(self._size(3, 80, 400), self.random.choice(ALPHABETS)))
        return self._outputs[-1]

    def _damaged(self, reply, outputs):
        results, stray = self.dialect.results, ("stray", self._words(10))
        return self.random.choice(
            [
                reply + results(outputs[1:], then=self._words(5)),
                reply + results([*outputs, stray]),
                reply + results(outputs + outputs[:1]),
                reply + reply + results(outputs) + results(outputs),
                [*reply, self.dialect.user(self._words(5)), *results(outputs)],
                reply + results(outputs[:1]) + results(outputs[1:]),
                reply + results(outputs[::-1]),
                reply,
                results([stray]),
            ]
        )

    def _interfere(self):
        """Do what callers and people do between requests. Return whether to ask again."""
        moves = [self._retry, self._fork, self._edit, self._return, self._restore, self._cut]
        move = self.random.choice([*moves, self._reopen])
        move()
        if move not in (self._retry, self._reopen):
            self._extends = False
        return True

    def _retry(self):
        pass

    def _fork(self):
        self._move_to(self.random.choice(self.exchanges[-6:]).history)

    def _return(self):
        self._move_to(self.random.choice(self.exchanges).history)

    def _edit(self):
        last = self.dialect.read(self.history[-1:])
        if last[-1].role == "user" and len(last) == 1 and len(self.history) > 2:
            self._move_to([*self.history[:-1], self.dialect.user(self._words(8))])
        elif all(said.role == "result" for said in last):
            again = [(said.answers, self._words(50)) for said in last]
            self._move_to(self.history[:-1] + self.dialect.results(again))

    def _move_to(self, history):
        self.abandoned |= tags_in(self.history)
        self.history = list(history)

    def _restore(self):
        total = len(self.dialect.read(self.history[1:]))
        blocks = list(self.context.stats()["blocks"])
        ref = self.random.choice([*blocks, f"m{self.random.randint(1, total):04d}"])
        self.context.restore(ref)
        if self.random.random() < 0.5:
            self.context.recompress(ref)

    def _cut(self):
        self.context.new_window()

    def _reopen(self):
        live, self.context = self.context, self.open()
        self.reopenings.append([(c.stats(), c.history()) for c in (live, self.context)])


def copy_of(database, session):
    other, previous = open_database(":memory:"), b""
    for row in starmap(Row, database.read(session, 1, 1_000_000)):
        other.append(session, row, previous)
        previous = row.digest
    return other


def tags_in(value):
    return set(re.findall(r"#\d+#", json.dumps(value)))


def read_pages(context, ref):
    """Return the pages that the model gets when it follows `recall` to the end."""
    pages, offset = [], 0
    while True:
        page = context.run_tool("recall", {"ref": ref, "offset": offset})
        footer = PAGE_FOOTER.search(page)
        pages.append(page[: footer.start()] if footer else page)
        if not footer:
            return pages
        offset = int(footer[1])
