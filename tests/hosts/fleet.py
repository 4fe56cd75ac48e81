"""Many conversations at once over several processes, while a worker dies and PostgreSQL crashes.

Each turn of a conversation goes to the next worker. A turn whose worker died is given to another,
as a job queue would; any other failure ends the run.
"""

import asyncio
import multiprocessing
import re
from dataclasses import dataclass, field
from multiprocessing.connection import wait

from hosts.drivers import driver_class
from hosts.drivers.base import code_of, page_text
from hosts.scripts import SUMMARY, answer, asks_for_summary, call, read, repeat_result

from ctxfold import Profile
from ctxfold.scripted import ScriptedModel
from ctxfold.store import open_database

PROFILE = Profile(window=3_000)
WORKERS, TURNS, PAGES = 4, 3, 3
_PATIENCE_SECONDS = 600


@dataclass
class Findings:
    requests: int = 0
    repeated_turns: int = 0
    edited: set = field(default_factory=set)
    """The conversations in which something was hidden."""
    crossed: list = field(default_factory=list)
    """The requests that showed text of two conversations."""
    lost: list = field(default_factory=list)
    """The pages that the model's search or, at the end, `recall` did not return."""
    refused: int = 0


def run_fleet(server, folder, frameworks, conversations):
    url, findings = server.new_database(), Findings()
    jobs = {f"talk{n}": frameworks[n % len(frameworks)] for n in range(conversations)}
    with ScriptedModel(_script(findings), window=PROFILE.window, keep_bodies=False) as model:
        setup = (model.base_url, folder, url, frameworks)
        with _Fleet(setup, jobs, findings) as fleet:
            fleet.serve(until=len(jobs) * TURNS // 3)
            fleet.kill_busiest()
            fleet.serve(until=len(jobs) * TURNS // 2)
            server.crash()
            server.start()
            fleet.serve(until=len(jobs) * TURNS)
        _audit(setup, jobs, findings)
    findings.requests = len(model.requests)
    findings.refused = sum(request.status != 200 for request in model.requests)
    return findings


def _script(findings):
    def script(request):
        names = set(re.findall(r"talk\d+", request.text))
        if len(names) > 1:
            findings.crossed.append(names)
        if asks_for_summary(request):
            return answer(SUMMARY)
        name, turn = re.findall(r"This is (talk\d+), turn (\d+)", request.text)[-1]
        if "[ctxfold" in request.text:
            findings.edited.add(name)
        if f"This is {name}, turn {turn}" in request.turns[-1].text:
            return read(f"{name}-{turn}-0")
        if request.calls[-1].name != "read":
            return repeat_result(request)
        if (page := int(request.calls[-1].arguments["page"][-1]) + 1) < PAGES:
            return read(f"{name}-{turn}-{page}")
        return call("search_history", query=f"The code of {name}-0-0 is")

    return script


class _Fleet:
    def __init__(self, setup, jobs, findings):
        self._jobs, self._findings = jobs, findings
        self._workers = [_Worker(setup) for _ in range(WORKERS)]
        self._finished = 0

    def __enter__(self):
        assert [worker.pipe.recv() for worker in self._workers] == ["ready"] * WORKERS
        for number, name in enumerate(self._jobs):
            self._give(number, name, 0)
        return self

    def __exit__(self, *exception):
        for worker in self._workers:
            worker.kill()

    def serve(self, until):
        while self._finished < until:
            pipes = [worker.pipe for worker in self._workers]
            ready = wait(pipes, _PATIENCE_SECONDS)
            assert ready, "no worker has finished a turn in a long time"
            place = pipes.index(ready[0])
            name, turn, said = self._workers[place].take()
            self._finished += 1
            if code_of(f"{name}-0-0") not in said:
                self._findings.lost.append(f"{name}-0-0")
            if turn + 1 < TURNS:
                self._give(place + 1, name, turn + 1)

    def kill_busiest(self):
        victim = max(self._workers, key=lambda worker: len(worker.turns))
        victim.kill()
        self._workers.remove(victim)
        self._findings.repeated_turns = len(victim.turns)
        for number, (name, turn) in enumerate(victim.turns.items()):
            self._give(number, name, turn)

    def _give(self, place, name, turn):
        self._workers[place % len(self._workers)].give(self._jobs[name], name, turn)


class _Worker:
    def __init__(self, setup):
        processes = multiprocessing.get_context("spawn")
        self.pipe, theirs = processes.Pipe()
        self.turns = {}
        self._process = processes.Process(target=_work, args=(theirs, setup))
        self._process.start()
        theirs.close()

    def give(self, framework, name, turn):
        self.turns[name] = turn
        self.pipe.send((framework, name, turn))

    def take(self):
        name, said, error = self.pipe.recv()
        assert error is None, f"{name}: {error}"
        return name, self.turns.pop(name), said

    def kill(self):
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _agents(base_url, folder, url, frameworks):
    store = open_database(url)
    return store, {
        framework: driver_class(framework)(base_url, "openai", folder, store, model=PROFILE)
        for framework in frameworks
    }


def _work(pipe, setup):
    _, agents = _agents(*setup)

    async def serve(framework, name, turn):
        try:
            said = await agents[framework].run_async(f"This is {name}, turn {turn}.", name)
            pipe.send((name, said, None))
        except Exception as error:
            pipe.send((name, "", repr(error)))

    async def listen():
        async with asyncio.TaskGroup() as turns:
            while True:
                turns.create_task(serve(*await asyncio.to_thread(pipe.recv)))

    pipe.send("ready")
    asyncio.run(listen())


def _audit(setup, jobs, findings):
    store, agents = _agents(*setup)
    for name, framework in jobs.items():
        context = agents[framework].conversations.open(agents[framework].stored_name(name))
        if len(names := set(re.findall(r"talk\d+", str(context.history())))) > 1:
            findings.crossed.append(names)
        for page in (f"{name}-{turn}-{page}" for turn in range(TURNS) for page in range(PAGES)):
            texts = (context.recall(hit.ref) for hit in context.search(code_of(page)))
            if page_text(page) not in texts:
                findings.lost.append(page)
    store.close()
