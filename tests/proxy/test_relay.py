"""What passes through the proxy, and what never does."""

import gzip
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import closing
from http.client import IncompleteRead

import brotli
import pytest
import zstandard
from support.proxy import (
    LONG,
    PATIENCE,
    MadeUpAgent,
    RawUpstream,
    event,
    open_request,
    post,
    running_proxy,
)

from ctxfold.core.errors import ContextError
from ctxfold.proxy import limits, peers
from ctxfold.proxy.routes import Routes
from ctxfold.store import open_database

FIRST_EVENTS = {
    "anthropic": event("message_start", message={"usage": {"input_tokens": 9}}),
    "responses": event("response.created", response={"usage": None}),
    "openai": b'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\n',
}
each_api = pytest.mark.parametrize("api", FIRST_EVENTS)


def test_an_unknown_route_passes_both_ways_as_it_is(proxy, upstream):
    sent = {"X-Api-Key": "key", "Anthropic-Beta": "a,b", "Cookie": "c=1"}
    given = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Retry-After", "7")]
    upstream.reply(b"\xff\x00 short and stout", 418, given)
    upstream.reply(b"")

    answer = post(f"{proxy.url}/anthropic/api/a%2Fb?x=%7E&y", b"\x00\xfe", sent, method="DELETE")
    post(f"{proxy.url}/anthropic/api", method="GET")

    assert answer == (418, [*given, ("Content-Length", "18")], b"\xff\x00 short and stout")
    method, target, headers, body = upstream.received[0]
    assert (method, target, body) == ("DELETE", "/api/a%2Fb?x=%7E&y", b"\x00\xfe")
    assert dict(headers) == sent | {"Host": upstream.url[7:], "Content-Length": "2"}
    assert [name for name, _ in upstream.received[1].headers] == ["Host"]


@each_api
def test_each_event_arrives_before_the_next_is_sent(proxy, upstream, api):
    has_arrived, rest = threading.Event(), b": odd\r\nevent: new\ndata: \xff{\n\ndata: [1]\n\n"
    upstream.stream(FIRST_EVENTS[api], lambda client: has_arrived.wait(PATIENCE), rest)

    with closing(open_request(*MadeUpAgent(proxy, api, LONG).request(stream=True))) as connection:
        response = connection.getresponse()
        first = response.read1()
        has_arrived.set()

        assert (first, response.read()) == (FIRST_EVENTS[api], rest)
    assert b"[ctxfold" in upstream.received[0].body


@each_api
def test_a_cut_stream_reaches_the_agent_as_cut(proxy, upstream, api):
    has_arrived = threading.Event()
    upstream.stream(FIRST_EVENTS[api], lambda client: has_arrived.wait(PATIENCE), ends=False)

    with closing(open_request(*MadeUpAgent(proxy, api, 2).request(stream=True))) as connection:
        response = connection.getresponse()
        assert response.read1() == FIRST_EVENTS[api]
        has_arrived.set()
        with pytest.raises(IncompleteRead):
            response.read()


@pytest.mark.parametrize("steps", [[], [FIRST_EVENTS["anthropic"]]], ids=["waiting", "streaming"])
def test_an_agent_that_hangs_up_cancels_the_call(proxy, upstream, steps):
    is_waiting, was_cancelled = threading.Event(), threading.Event()

    def wait_for_the_end(client):
        is_waiting.set()
        if client.recv(1) == b"":
            was_cancelled.set()

    upstream.stream(*steps, wait_for_the_end)

    with closing(open_request(*MadeUpAgent(proxy, steps=2).request(stream=True))):
        assert is_waiting.wait(PATIENCE)

    assert was_cancelled.wait(PATIENCE)


@pytest.mark.parametrize("status", [401, 429, 500, 529])
def test_an_error_that_is_not_about_the_request_is_relayed_and_not_retried(proxy, upstream, status):
    upstream.reply(b'{"error":  "busy"}', status, [("Retry-After", "3")])

    answer = MadeUpAgent(proxy, steps=LONG).send()

    assert (answer.status, answer.body) == (status, b'{"error":  "busy"}')
    assert ("Retry-After", "3") in answer.headers
    assert len(upstream.received) == 1


def test_a_redirect_is_relayed_and_not_followed(proxy, upstream):
    with RawUpstream() as elsewhere:
        upstream.reply(b"", 307, [("Location", elsewhere.url)])

        answer = MadeUpAgent(proxy, steps=2).send({"x-api-key": "key"})

    assert answer.status == 307 and ("Location", elsewhere.url) in answer.headers
    assert elsewhere.received == []


@pytest.mark.parametrize(
    ("coding", "compress"),
    [("gzip", gzip.compress), ("zstd", zstandard.compress), ("br", brotli.compress)],
)
def test_compressed_requests_and_replies_are_read(proxy, upstream, coding, compress):
    agent, headers = MadeUpAgent(proxy, steps=LONG), {"Content-Encoding": coding}
    call = {"type": "tool_use", "id": coding, "name": agent.recall, "input": {"ref": "m0003"}}
    reply = compress(json.dumps({"content": [call]}).encode())
    upstream.reply(reply, headers=[("Content-Type", "application/json"), *headers.items()])

    answer = agent.send(headers, compress(json.dumps(agent.body()).encode()))

    assert answer.body == reply
    assert "Content-Encoding" not in dict(upstream.received[0].headers)
    assert b"[ctxfold" in upstream.received[0].body
    assert agent.text(0) in proxy.call("recall", {"ref": "m0003"})


@pytest.mark.parametrize(
    ("body", "headers"),
    [(b"{not json", {}), (b"[1]", {}), (b"[" * 99_999, {}), (b"x", {"Content-Encoding": "gzip"})],
    ids=["text", "list", "deep", "damaged"],
)
def test_a_body_that_cannot_be_read_is_left_to_the_provider(proxy, upstream, body, headers):
    upstream.reply(b"no", 400)

    assert MadeUpAgent(proxy).send(headers, body).body == b"no"
    assert upstream.received[0].body == body


def test_half_a_surrogate_pair_is_sent_on_and_can_be_recalled(proxy, upstream):
    agent = MadeUpAgent(proxy, steps=LONG)
    agent.add_step("cut at \ud83d")
    call = {
        "type": "tool_use",
        "id": "half",
        "name": agent.recall,
        "input": {"ref": f"m{2 * LONG + 3}"},
    }
    upstream.reply({"content": [call]})

    agent.send()

    sent = upstream.received[0].body
    assert b"[ctxfold" in sent and b"cut at \\ud83d" in sent
    assert "cut at \\ud83d" in proxy.call("recall", {"ref": f"m{2 * LONG + 3}"})


def test_bodies_past_the_limit_are_refused_compressed_or_not(proxy, upstream):
    agent = MadeUpAgent(proxy)

    announced = agent.send({"Content-Length": limits.BODY_BYTES + 1}, b"{")
    packed = agent.send(
        {"Content-Encoding": "zstd"}, zstandard.compress(bytes(2 * limits.BODY_BYTES))
    )

    assert (announced.status, packed.status) == (413, 413)
    assert b"100,000,000 bytes" in packed.body
    assert upstream.received == []


def test_a_websocket_is_declined_with_the_status_that_codex_acts_on(proxy, upstream):
    headers = {"Connection": "Upgrade", "Upgrade": "websocket"}

    assert post(f"{proxy.url}/openai/v1/responses", headers=headers, method="GET").status == 426


@pytest.mark.parametrize("path", ["/anthropic/v1/messages", "/mcp"])
def test_nothing_is_served_without_the_secret_or_to_a_web_page(proxy, upstream, path):
    answers = [
        post(proxy.url.rpartition("/")[0] + path, {}),
        post(proxy.url + path, {}, {"Host": "rebound.example"}),
        post(proxy.url + path, {}, {"Origin": "https://page.example"}),
    ]

    assert [answer.status for answer in answers] == [403] * 3
    assert upstream.received == []


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can change its user")
def test_another_user_who_has_read_the_secret_is_refused(tmp_path, upstream):
    upstream.reply(b"ok")
    with running_proxy(tmp_path / "agents.db", upstream.url, checks_user=True) as proxy:
        url = f"{proxy.url}/openai/v1/models"
        host, _, target = url.removeprefix("http://").partition("/")
        os.seteuid(65534)
        try:
            strangers = socket.socket()
        finally:
            os.seteuid(0)
        with strangers:
            strangers.connect(("127.0.0.1", int(host.partition(":")[2])))
            strangers.sendall(f"GET /{target} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
            assert strangers.recv(12) == b"HTTP/1.1 403"

        assert post(url, method="GET").body == b"ok"


def test_without_a_socket_table_the_users_connections_are_those_of_our_descendants(monkeypatch):
    monkeypatch.setattr(peers, "_has_our_uid", lambda *ports: False)
    program = (
        "import socket, sys; s = socket.create_connection(('127.0.0.1', sys.argv[1])); s.recv(1)"
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with subprocess.Popen([sys.executable, "-c", program, str(port)]):
            connection, (_, childs_port) = listener.accept()
            with connection, socket.create_connection(("127.0.0.1", port)) as other:
                assert peers.is_own(childs_port, port)
                assert not peers.is_own(other.getsockname()[1], port)


def test_an_upstream_that_is_down_gives_an_error_that_names_it_and_no_key(proxy):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"

        answer = post(f"{proxy.url}/to/http/{address}/v1/messages?key=hush", {"messages": []})

    assert answer.status == 502 and b"No answer from 127.0.0.1" in answer.body
    assert "hush" not in f"{answer} {proxy.report.warnings}"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
@pytest.mark.parametrize("is_trusted", [False, True])
def test_an_upstreams_certificate_must_be_one_that_the_agent_would_trust(
    tmp_path, monkeypatch, is_trusted
):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True)
    tls, secure = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), RawUpstream()
    tls.load_cert_chain(certificate, key)
    secure.socket = tls.wrap_socket(secure.socket, server_side=True)
    secure.reply(b"ok")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(certificate) if is_trusted else "")

    with (
        secure,
        running_proxy(tmp_path / "agents.db", secure.url.replace("http", "https")) as proxy,
    ):
        answer = post(f"{proxy.url}/anthropic/v1/models", method="GET")

    assert (answer.status, len(secure.received)) == ((200, 1) if is_trusted else (502, 0))
    assert is_trusted or b"certificate" in answer.body.lower()


def test_a_proxy_behind_another_tells_it_not_to_fold_again(proxy, upstream, tmp_path):
    upstream.reply({})
    with running_proxy(
        tmp_path / "inner.db", f"{proxy.url}/anthropic", outer_proxy=proxy.url
    ) as inner:
        agent = MadeUpAgent(inner, steps=LONG)
        agent.send()

    assert inner.report.managed_requests == 1
    with closing(open_database(proxy.store)) as outer:
        assert agent.id not in str(outer.sessions())
    assert not any("ctxfold" in name for name, _ in upstream.received[0].headers)


@pytest.mark.parametrize(
    ("upstream_url", "target", "destination"),
    [
        (None, "/anthropic/v1/messages?beta=true", "http://a/x/v1/messages?beta=true"),
        (None, "/anthropic//b/y", "http://a/x//b/y"),
        (None, "/anthropic@b/", None),
        (None, "/openai/v1/responses", "http://o/v1/responses"),
        (None, "/to/https/p/v4/chat/completions?v=1", "https://p/v4/chat/completions?v=1"),
        (None, "/to/https/p/private", None),
        (None, "/to/file/p/messages", None),
        ("http://u", "/openai/v1/responses", "http://u/v1/responses"),
        ("http://u/v4/", "/openai/v1/responses", "http://u/v4/responses"),
        ("http://u/v1", "/anthropic/v1/messages", "http://u/v1/messages"),
        ("http://u", "/to/https/p/v1/messages", "http://u/v1/messages"),
        ("http://u/v4", "/to/https/p/v1/chat/completions?v=1", "http://u/v4/chat/completions?v=1"),
    ],
)
def test_each_route_leads_to_its_own_upstream(upstream_url, target, destination):
    routes = Routes(
        anthropic="http://a/x/", openai="http://o/v1", plugin=True, upstream=upstream_url
    )

    assert routes.destination(target, {}) == destination


def test_a_wrapped_agents_proxy_has_no_route_but_its_own():
    routes = Routes(openai="http://o/v1", chatgpt="http://c")

    assert routes.destination("/to/http/p/v1/messages", {}) is None
    assert routes.destination("/anthropic/v1/messages", {}) is None
    assert routes.destination("/openai/v1/r", {"chatgpt-account-id": "1"}) == "http://c/r"


@pytest.mark.parametrize("url", ["host", "ftp://h", "http://", "http://h:x", "http://me:hush@h"])
def test_a_bad_base_url_is_named_as_such_and_not_quoted(url):
    with pytest.raises(ContextError, match="A base URL must be") as raised:
        Routes(upstream=url)

    assert "hush" not in str(raised.value)
