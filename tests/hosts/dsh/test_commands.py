"""`/dcp` through the host's own command service, in the `web` profile."""

import random
import threading

import pytest
from support.dsh import call, compress_offered, noise, wait_until

from ctxfold.hosts.dsh.installation import install, uninstall
from ctxfold.hosts.dsh.mirror import Mirror
from ctxfold.hosts.dsh.setup import read_setup
from ctxfold.hosts.dsh.writes import node_seqs
from ctxfold.policies.blocks import block_states
from ctxfold.scripted import Reply

pytestmark = pytest.mark.slow


def succeeds(web, line, session="s"):
    result = web.command(line, session)
    assert result["kind"] == "success", result
    return result["text"]


def test_a_block_is_shown_expanded_and_compressed_again(dsh):
    with dsh.web() as web:
        web.create()
        web.run("Go.", *dsh.work(8))
        dsh.queue.extend(compress_offered())
        succeeds(web, "/dcp-compress the reading")
        web.wait(2)
        assert "the reading" in dsh.last.text
        assert "/dcp sweep" in succeeds(web, "/dcp help")
        assert "b1 active" in succeeds(web, "/dcp context")
        assert "SUMMARY of the early work" in succeeds(web, "/dcp show b1")
        assert noise(0) in succeeds(web, "/dcp show b1 --raw")
        assert "context is unchanged" in succeeds(web, "/dcp decompress b1")

        assert "quoted transcript" in succeeds(web, "/dcp decompress b1 --into-context")
        web.run("Look.")
        assert "quoted transcript" in dsh.last.text
        assert noise(0) in dsh.last.text

        assert "as b2" in succeeds(web, "/dcp recompress b1")
        web.run("Again.")
        assert "summary b2" in dsh.last.text
        assert noise(0) not in dsh.last.text
        assert succeeds(web, "/dcp stats").count("was spent") == 1
        assert web.command("/dcp show b7")["kind"] == "error"
        assert web.command("/dcp frobnicate")["kind"] == "error"


def test_a_sweep_calls_no_model_and_its_masks_come_back_exactly(dsh):
    config = {
        "strategy": "dcp",
        "retain_recent_steps": 1,
        "strategies": {"purge_errors": {"enabled": True, "turns": 1}},
    }
    failure = dsh.emit("no such file", failed=True, arguments={"text": noise(7)})
    copies = [dsh.emit(noise(1), arguments={"path": "a"}) for _ in range(2)]
    with dsh.web(config) as web:
        web.create()
        web.run("Go.", failure, *copies)
        requests = len(dsh.model.requests)
        assert succeeds(web, "/dcp sweep").startswith("Swept 2 results")
        assert succeeds(web, "/dcp sweep") == "Nothing to sweep."
        assert len(dsh.model.requests) == requests
        wait_until(lambda: web.turns() == 2)
        web.run("Look.")
        assert dsh.last.text.count(noise(1)) == 1
        assert "no such file" in dsh.last.text
        assert len(dsh.last.calls) == 2

        masked = dsh.last.results[0].text.rpartition("recall ")[2].split()[0].rstrip("]")
        assert "exactly" in succeeds(web, f"/dcp decompress {masked} --into-context")
        assert succeeds(web, "/dcp sweep") == "Nothing to sweep."
        wait_until(lambda: web.turns() == 4)
        web.run("Again.")
        assert [result.text for result in dsh.last.results] == [noise(1)] * 2


def test_a_busy_agent_says_so_and_still_answers_questions(dsh):
    asked, release = threading.Event(), threading.Event()

    def slow(request):
        asked.set()
        release.wait(60)
        return Reply(text="done")

    with dsh.web() as web:
        web.create()
        web.send("Go.", slow)
        asked.wait(60)
        sweep, context = web.command("/dcp sweep"), web.command("/dcp context")
        release.set()
        web.wait(1)

    assert (sweep["kind"], context["kind"]) == ("error", "success")
    assert "busy" in sweep["text"]


def test_manual_mode_and_block_numbers_survive_a_restart_and_a_fork(dsh):
    with dsh.web() as web:
        web.create()
        web.run("Go.", *dsh.work(8), *compress_offered())
        succeeds(web, "/dcp manual on")
        assert web.command("/dcp manual off now")["kind"] == "error"
        web.run("Noted.")
    with dsh.web() as web:
        fork = web.fork()
        assert succeeds(web, "/dcp manual", fork) == "Manual mode is on."
        web.run("Branch.", *dsh.work(7, 20), *compress_offered("IN THE FORK"), session=fork)
        stats = succeeds(web, "/dcp stats", fork)

    assert block_states(dsh.mirror().surface) == {"b1": "active"}
    assert "b2" in block_states(dsh.mirror(fork).surface)
    assert f"in {len(dsh.model.requests)} requests" in stats.splitlines()[1]


@pytest.mark.parametrize("seed", range(2))
def test_a_random_walk_leaves_logs_that_reload_and_replay_alike(dsh, seed):
    rng, sessions = random.Random(seed), ["s"]
    config = {"retain_recent_steps": 2, "strategy": ("auto", "dcp")[seed % 2]}

    def compress_if_offered(request):
        offered = request.results and request.results[-1].text.endswith("}")
        return compress_offered()[1](request) if offered else Reply(text="done")

    for life in range(2):
        with dsh.web(config, window=60_000) as web:
            if not life:
                web.create()
                web.run("The task.", *dsh.work(6))
            for _ in range(9):
                session, ref = (
                    rng.choice(sessions),
                    rng.choice(["b1", "b2", "b3", "m0005", "m0011"]),
                )
                action = rng.choice(["work", "work", "compress", "command", "command", "fork"])
                if action == "work":
                    steps = [dsh.emit(noise(rng.randrange(8)), arguments={}) for _ in range(5)]
                    web.run("More.", *steps, call("recall", ref=ref), session=session)
                elif action == "compress":
                    web.run("Tidy.", call("dcp_context"), compress_if_offered, session=session)
                elif action == "fork":
                    sessions.append(web.fork(session))
                    web.run("A branch.", session=sessions[-1])
                else:
                    line = rng.choice(
                        ["sweep", f"decompress {ref} --into-context", f"recompress {ref}"]
                    )
                    assert "ctxfold:" not in web.command(f"/dcp {line}", session)["text"]
                    web.run("Go on.", session=session)
            live = {name: succeeds(web, "/dcp context", name) for name in sessions}
    with dsh.web(config, window=60_000) as web:
        assert {name: succeeds(web, "/dcp context", name) for name in sessions} == live
    assert any(dsh.mirror(name).surface.notes for name in sessions)

    for name in sessions:
        mirror, nodes = Mirror(read_setup({})), []
        for event in dsh.events(name):
            mirror.read([event])
            if (operation := event.get("surfaceOp")) == "append":
                nodes.append(event["seq"])
            elif operation:
                nodes[nodes.index(operation["startSeq"]) : nodes.index(operation["endSeq"]) + 1] = [
                    event["seq"]
                ]
        assert [mirror.system_seq, *node_seqs(mirror.surface.units, mirror.seqs)] == nodes


def test_settings_follow_the_host_when_it_reloads_the_entry(dsh):
    patch = dsh.home / "cordis.patch.yml"
    install(patch, "auto")
    with dsh.web(None) as web:
        web.create()
        web.run("Go.", *dsh.work(8), *compress_offered())

        install(patch, "dcp")
        wait_until(lambda: "Strategy dcp" in str(web.command("/dcp context")))

        web.run("More.", call("recall", ref="b1"))
        assert "b1 active" in succeeds(web, "/dcp context")
    uninstall(patch)
    assert noise(0) in dsh.last.results[-1].text
