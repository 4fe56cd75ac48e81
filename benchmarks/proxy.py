"""What the proxy costs in time, and whether its invoice is the library's.

    python benchmarks/proxy.py [PART]... [--headroom PROGRAM] [--recorded RUN]...

The parts are delay, growth, crowd and start, by default all. `--recorded` adds the invoice of a run
that is saved as a JSON list of OpenAI chat messages. The provider is a stand-in on loopback. Times
are on the wall clock, and the things compared take turns, so that a busy machine slows them alike.
"""

import argparse
import gzip
import json
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import psutil
from histories import arrivals, generate

from ctxfold import Context, Usage, providers
from ctxfold.proxy.tools import SETTINGS, offered_tools
from ctxfold.scripted import Reply, ScriptedModel

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import real_agents
from support.proxy import event, eventually

PREFIX, MODEL = "mcp__ctxfold__", "claude-sonnet-5-5"
TOOLS = [
    {"name": PREFIX + tool.name, "description": tool.description, "input_schema": tool.parameters}
    for tool in offered_tools()
]
MARK = {"cache_control": {"type": "ephemeral"}}
SERVERS = {}
"""The process behind each proxy's URL."""
BARE_RELAY = """
import sys
from aiohttp import ClientSession, web
async def relay(request, sessions=[]):
    sessions[:] = sessions or [ClientSession()]
    url, key = sys.argv[2] + request.path, "x-claude-code-session-id"
    body, headers = await request.read(), {key: request.headers[key]}
    async with sessions[0].post(url, data=body, headers=headers) as reply:
        return web.Response(body=await reply.read())
app = web.Application(client_max_size=10**9)
app.router.add_post("/{path:.*}", relay)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
"""


class Sink(BaseHTTPRequestHandler):
    """Notes when a request has arrived whole, and reports the usage of an ideal cache."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    seen = {}  # noqa: RUF012
    ticking = threading.Event()

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        size = len(self.rfile.read(int(self.headers["content-length"])))
        name = self.headers["x-claude-code-session-id"]
        before, self.seen[name] = self.seen.get(name, (0, 0))[1], (time.perf_counter(), size)
        cached = before // 4 if before <= size else 0
        usage = {"input_tokens": 3, "output_tokens": 20, "cache_read_input_tokens": cached}
        usage["cache_creation_input_tokens"] = size // 4 - cached
        self.send_response(200)
        if name == "ticker":
            self.send_header("content-type", "text/event-stream")
            self.send_header("connection", "close")
            self.end_headers()
            while self.ticking.is_set():
                self.wfile.write(event("ping"))
                time.sleep(0.005)
            return
        message = {"type": "message", "role": "assistant", "content": [], "usage": usage}
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data := json.dumps(message).encode())))
        self.end_headers()
        self.wfile.write(data)


class Talker:
    """One conversation, on one connection, with headers and marks like Claude Code's."""

    def __init__(self, url, name):
        self.name, self._parts = name, urlsplit(url)
        self._connection = HTTPConnection(self._parts.netloc, timeout=300)

    def open(self, data):
        headers = {"x-claude-code-session-id": self.name, "content-type": "application/json"}
        headers |= {"x-api-key": real_agents.KEY, "anthropic-version": "2023-06-01"}
        self._connection.request("POST", self._parts.path + "/v1/messages", data, headers)
        response = self._connection.getresponse()
        assert response.status == 200, response.read()
        return response

    def delay(self, data):
        """Return the milliseconds until the provider has the whole request."""
        start = time.perf_counter()
        self.open(data).read()
        return (Sink.seen[self.name][0] - start) * 1e3


def body_of(history):
    last = history[-1]
    marked = last | {"content": [*last["content"][:-1], last["content"][-1] | MARK]}
    system = [{"type": "text", "text": "You are a coding agent. " * 400, **MARK}]
    fields = {"model": MODEL, "max_tokens": 32_000, "tools": TOOLS, "system": system}
    return fields | {"messages": [*history[:-1], marked]}


def requests_around(megabytes, count, seed=7):
    """Yield the requests of `count` steps in a row, whose middle one has about that size."""
    steps = arrivals(generate(int(megabytes * 400) + 3 * count + 20, seed), "anthropic")
    size, middle = 0, 0
    while size < megabytes * 1e6:
        size, middle = size + len(json.dumps(steps[middle])), middle + 1
    for end in range(max(middle - count // 2, 1), middle + count - count // 2):
        yield json.dumps(body_of([message for step in steps[:end] for message in step])).encode()


@contextmanager
def started(command, **environment):
    with TemporaryDirectory() as home:
        environment |= {"HOME": home, "CTXFOLD_STORE": f"{home}/agents.db", "DO_NOT_TRACK": "1"}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "cwd": home}
        with subprocess.Popen(command, env=environment, **options) as process:
            try:
                yield process
            finally:
                process.terminate()


@contextmanager
def ctxfold_proxy(upstream):
    with started(
        [sys.executable, "-m", "ctxfold", "proxy", "--json", "--upstream", upstream]
    ) as process:
        url = json.loads(process.stdout.readline())["anthropic"]
        SERVERS[url] = psutil.Process(process.pid)
        yield url


@contextmanager
def other_proxy(command, **environment):
    """Start a server whose command has PORT in the place of its port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    command = [str(address[1]) if part == "PORT" else part for part in command]
    with started(command, **environment) as process:
        eventually(is_listening)
        SERVERS[url := f"http://127.0.0.1:{address[1]}"] = psutil.Process(process.pid)
        yield url


def cpu_seconds(url):
    processes = [SERVERS[url], *SERVERS[url].children(recursive=True)] if url in SERVERS else []
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def headroom_proxy(program, upstream):
    tokenizers = next(program.parents[1].glob("lib/*/site-packages/litellm/**/tokenizers"))
    command = [
        program,
        "proxy",
        "--port",
        "PORT",
        "--no-rate-limit",
        "--anthropic-api-url",
        upstream,
    ]
    offline = {"HEADROOM_OFFLINE": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    return other_proxy(
        command, TIKTOKEN_CACHE_DIR=str(tokenizers), HEADROOM_TELEMETRY="off", **offline
    )


def delay(urls):
    print("Added milliseconds before the provider has a request of about 1 MB, over 3 x 60 steps")
    time.sleep(3)  # until the proxies have loaded their libraries
    times, sent, cpu = {name: [] for name in urls}, {}, dict.fromkeys(urls, 0.0)
    for seed in range(3):
        callers = {name: Talker(url, f"{name}-{seed}") for name, url in urls.items()}
        for step, data in enumerate(requests_around(1, 61, seed)):
            for name, caller in callers.items():
                time.sleep(0.01)  # for what the last proxy does after its reply
                taken = caller.delay(data)
                times[name] += [taken] if step else []
                sent[name] = Sink.seen[caller.name][1] / len(data)
                cpu[name] -= 0 if step else cpu_seconds(urls[name])
        cpu = {name: cpu[name] + cpu_seconds(url) for name, url in urls.items()}
    direct = median(times.pop("direct"))
    for name, taken in times.items():
        worst = quantiles(taken, n=100, method="inclusive")[-1]
        figures = f"median {median(taken) - direct:6.1f}   99th percentile {worst - direct:6.1f}"
        figures += f"   mean CPU {cpu[name] / len(taken) * 1e3:5.1f}"
        print(f"  {name:11} {figures}   last request {sent[name]:.0%} of its size")


def growth(urls):
    print(
        "Milliseconds for each MB, as the median of 3 steps, and seconds for the step before them"
    )
    for megabytes in (1, 8, 40):
        callers = [
            Talker(urls[name], f"{name}-{megabytes}MB") for name in ("ctxfold", "bare relay")
        ]
        rows = [[each.delay(data) for each in callers] for data in requests_around(megabytes, 4)]
        ours, bare = (median(column[1:]) / megabytes for column in zip(*rows, strict=True))
        assert Sink.seen[callers[0].name][1] < megabytes * 1e6 / 2, "the proxy failed open"
        print(
            f"  {megabytes:2} MB   ctxfold {ours:4.1f}   bare relay {bare:4.1f}   "
            f"{rows[0][0] / 1e3:.1f} s"
        )


def crowd(urls):
    def longest_gap(work):
        Sink.ticking.set()
        stream, moments = Talker(urls["ctxfold"], "ticker").open(next(requests_around(0.02, 1))), []
        with ThreadPoolExecutor(1) as thread:
            done = thread.submit(work)
            done.add_done_callback(lambda _: Sink.ticking.clear())
            while stream.read1():
                moments.append(time.perf_counter())
        return max(later - earlier for earlier, later in pairwise(moments)) * 1e3, done.result()

    large = next(requests_around(4, 1))
    busy, taken = longest_gap(lambda: Talker(urls["ctxfold"], "large").delay(large))
    idle, _ = longest_gap(lambda: time.sleep(taken / 1e3))
    print(
        f"Longest gap in a stream with an event every 5 ms: {idle:.0f} ms alone, and {busy:.0f} ms"
    )
    print(f"  while another conversation's first 4 MB are folded, which takes {taken:.0f} ms")

    def converse(seed):
        caller = Talker(urls["ctxfold"], f"crowd-{seed}")
        taken = [caller.delay(data) for data in runs[seed]]
        return taken, Sink.seen[caller.name][1] != len(runs[seed][-1])

    runs = [list(requests_around(0.3, 5, seed)) for seed in range(50)]
    start = time.perf_counter()
    with ThreadPoolExecutor(50) as threads:
        times, managed = zip(*threads.map(converse, range(50)), strict=True)
    print(f"50 conversations at once, 5 steps of 0.3 MB, with no pause: {sum(managed)} managed,")
    print(
        f"  {time.perf_counter() - start:.1f} s in all, "
        f"longest wait {max(map(max, times)) / 1e3:.1f} s"
    )


def start(isolated):
    print("Seconds until an agent's first request, as the median of 3: alone, wrapped, added")
    for kind in (real_agents.ClaudeCode, real_agents.Codex, real_agents.Pi):
        if not (real_agents.PROGRAMS / kind.name).exists():
            print(f"  {kind.name} is not installed; .ci/run installs it")
            continue
        moments, times = [], {None: [], (): []}

        def script(request, moments=moments):
            moments.append(time.perf_counter())
            return Reply(text="Done.")

        with TemporaryDirectory() as home, ScriptedModel(script) as model:
            agent = kind(Path(home), model.base_url, isolated)
            # Its built-in provider would spend seconds on a WebSocket that the stand-in lacks.
            own = f'model_providers.own={{name="own",base_url="{model.base_url}/v1"}}'
            flags = ["-c", own, "-c", "model_provider=own"] if kind is real_agents.Codex else []
            for wrap in [None, ()] * 3:
                moments[:] = [time.perf_counter()]
                agent.run("Go.", wrap=wrap, flags=flags)
                times[wrap].append(moments[-1] - moments[0])
        alone, wrapped = map(median, times.values())
        print(f"  {kind.name:9} {alone:.2f}  {wrapped:.2f}  {wrapped - alone:+.2f}")


def invoice(path):
    """Bill one run three ways. Requests follow without pauses, so no cache entry expires."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        steps = arrivals([m for m in json.load(file) if m["role"] != "system"], "anthropic")[:-1]
    bills, profile = {}, providers.resolve(MODEL)
    for way in ("direct", "library", "proxy"):
        with ExitStack() as stack:
            model = stack.enter_context(ScriptedModel(lambda _: Reply("Done."), keep_bodies=False))
            url = (
                stack.enter_context(ctxfold_proxy(model.base_url))
                if way == "proxy"
                else model.base_url
            )
            config = SETTINGS | {"tools.prefix": PREFIX, "enabled": way == "library"}
            context = stack.enter_context(Context(":memory:", format="anthropic", config=config))
            caller, history, bills[way] = Talker(url, way), [], 0.0
            for step in steps:
                history += step
                request = context.prepare_body(body_of(history))
                with closing(caller.open(json.dumps(request.body).encode())) as response:
                    usage = json.load(response)["usage"]
                request.record(usage if way == "library" else None)
            # The provider's own counts, since the proxy may raise those that the agent gets.
            for sent in model.requests:
                cache = (sent.cached_tokens, sent.written_tokens)
                usage = Usage(sent.prompt_tokens, *cache, 0, sent.written_long_tokens)
                bills[way] += profile.dollars(usage)
    library, proxy = (bills[way] / bills["direct"] for way in ("library", "proxy"))
    print(f"{path.name}: prompts cost {library:.3f} of direct; by the proxy, {proxy:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--headroom", type=Path, help="the program, in an environment of its own")
    parser.add_argument("--recorded", type=Path, action="append", default=[])
    options = parser.parse_args()
    parts = options.parts or ([] if options.recorded else ["delay", "growth", "crowd", "start"])
    with real_agents.only_loopback() as isolated, ExitStack() as stack:
        ThreadingHTTPServer.request_queue_size = 128
        sink = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Sink))
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        direct = f"http://127.0.0.1:{sink.server_port}"
        proxies = {
            "bare relay": other_proxy([sys.executable, "-c", BARE_RELAY, "PORT", direct]),
            "ctxfold": ctxfold_proxy(direct),
        }
        if options.headroom:
            proxies["headroom"] = headroom_proxy(options.headroom.absolute(), direct)
        urls = {"direct": direct} | {name: stack.enter_context(p) for name, p in proxies.items()}
        for part in parts:
            if part == "start":
                start(isolated)
            else:
                {"delay": delay, "growth": growth, "crowd": crowd}[part](urls)
        for path in options.recorded:
            invoice(path)


if __name__ == "__main__":
    main()
