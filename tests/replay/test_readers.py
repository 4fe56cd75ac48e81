"""Every source format reads as the same run, and damage is named."""

import gzip
import json
import random
import re

import pytest
import zstandard
from support import agent_logs as logs
from support.agent_logs import LOGS, as_said, jsonl, said_in

from ctxfold.core.errors import ContextError
from ctxfold.replay.readers import find_logs, recorder, unpack


def zstd_frames(data):
    return b"".join(map(zstandard.compress, data.splitlines(keepends=True)))


@pytest.mark.parametrize("name", LOGS)
def test_each_format_reads_as_the_same_run(read, name):
    source, records = LOGS[name]

    [run] = read(jsonl(records()))

    assert said_in(run) == as_said(logs.chat())
    assert (run.source, run.notices) == (source, [])


@pytest.mark.parametrize(
    ("name", "model", "seconds"),
    [
        ("codex", "gpt-test", [2, 9]),
        ("claude-code", "claude-test", [1, 7]),
        ("pi", "pi-test", [0, 3]),
        ("opencode", "opencode-test", [1, 2]),
        ("cline", "cline-test", [0, 4]),
        ("dsh-4", "deepseek-test", [0, 5]),
    ],
)
def test_a_log_gives_its_model_its_first_count_and_when_each_request_left(
    read, name, model, seconds
):
    [run] = read(jsonl(LOGS[name][1]()))

    assert (run.steps[0].model, run.steps[0].usage.prompt) == (model, 9_000)
    assert [step.time - logs.START_MS / 1000 for step in run.steps] == seconds


SAVED_FORMS = {
    "gzip": gzip.compress,
    "gzip members": lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:]),
    "zstd": zstandard.compress,
    "zstd frames": zstd_frames,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: data.decode().encode("utf-8-sig"),
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
    "one list": lambda data: b"[" + b",".join(data.splitlines()) + b"]",
    "no last newline": bytes.rstrip,
    "indented": lambda data: "\n".join(
        json.dumps(json.loads(line), indent=2) for line in data.splitlines()
    ).encode(),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_reads_alike_however_it_was_saved(read, form):
    clean = jsonl(logs.dsh())

    assert said_in(*read(SAVED_FORMS[form](clean))) == said_in(*read(clean))


@pytest.mark.parametrize(
    ("key", "system_key", "conversation"),
    [("messages", "system", logs.anthropic), ("input", "instructions", logs.responses)],
)
def test_a_request_body_gives_its_system_prompt_and_tools(read, key, system_key, conversation):
    body = {"model": "m", system_key: "Be brief.", "tools": [{"name": "read"}], key: conversation()}

    [run] = read(body)

    assert (run.system, said_in(run)) == ("Be brief.", as_said(logs.chat()))
    assert (run.steps[0].model, run.tools) == ("m", [{"name": "read"}])


def test_an_old_dsh_log_keeps_its_system_prompt_in_the_header(read):
    records = logs.dsh(0)
    records[2]["data"]["header"] |= {"system": "Be brief.", "tools": "{{tools}}"}

    [run] = read(jsonl(records))

    assert (run.system, said_in(run)) == ("Be brief.", as_said(logs.chat()))


def test_ctxfolds_own_notes_in_a_dsh_log_are_left_out(read):
    records = logs.dsh()
    nudge = {"id": "ctxfold:1:nudge", "content": [logs.text("Compress soon.")]}
    records.insert(-1, {"type": "user/message", "data": nudge, "surfaceOp": "append"})

    assert said_in(*read(jsonl(records))) == as_said(logs.chat())


def test_conversations_one_a_line_are_runs_unless_one_extends_the_last(read):
    lines = [{"messages": logs.chat()[:4]}, {"messages": logs.chat()}, logs.anthropic()]

    runs = read(jsonl(lines))

    assert [run.name[-5:] for run in runs] == ["log:2", "log:3"]
    assert [said_in(run) for run in runs] == [as_said(logs.chat())] * 2


def test_only_answered_calls_count_and_the_rest_is_reported(read):
    history = logs.chat()
    history[3]["tool_call_id"] = "unknown"

    [run] = read(history)

    assert [call.id for call in run.steps[0].reply.calls] == ["c1"]
    assert run.notices == ["calls with no result left out: 1", "results with no call left out: 1"]


def test_reused_ids_pair_by_position(read):
    [run] = read(logs.chat() * 3)

    assert said_in(run) == as_said(logs.chat() * 3)


def test_legacy_function_calls_and_images_are_read(read):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    [run] = read(
        [
            {"role": "user", "content": [logs.text("See."), image]},
            {"role": "assistant", "content": None, "function_call": {"name": "look"}},
            {"role": "function", "name": "look", "content": "a cat"},
        ]
    )

    assert [message.text for message in run.steps[0].messages] == ["See.", "", "a cat"]
    assert run.steps[0].inputs[0].opaque_tokens > 0


def test_a_last_line_torn_at_any_byte_is_passed_over_with_a_notice(read):
    whole, last = jsonl(logs.chat()), jsonl([{"role": "user", "content": "再来"}]).rstrip()

    for cut in range(1, len(last)):
        [run] = read(whole + last[:cut])
        assert said_in(run) == as_said(logs.chat())
        assert run.damage == ["line 6, the last, is torn and was passed over"]


def test_a_torn_zstd_frame_is_passed_over_with_a_notice(read):
    [run] = read(zstd_frames(jsonl(logs.dsh()))[:-9])

    assert len(run.steps[0].results) == 2
    assert "torn" in run.damage[0]


@pytest.mark.parametrize("line", [1, 3, 4])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (b'{"role": "user", "content": "cut', "not valid JSON"),
        (b'{"role": "user",', "cut short"),
        (b"plain words", "not valid JSON"),
        (b'{"role": "user", "content": "\xff"}', "not UTF-8"),
        (b"17", "must be an object"),
        (b'{"role": "user", "content": 5}', "`content` must be text"),
        (b'{"role": "robot", "content": "hi"}', "not 'robot'"),
        (b'{"role": "tool", "content": "hi"}', "tool_call_id is missing"),
        (b'{"n": ' + b"9" * 5_000 + b"}", "number is too long"),
        (b"[" * 101 + b"]" * 101, "nested more than 100"),
        (b"[" * 100_000, "nested more than 100"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_damage_names_the_file_and_the_line(read, line, damage, cause):
    lines = jsonl(logs.chat()).splitlines()
    lines[line - 1] = damage

    with pytest.raises(ContextError, match=f"log, line {line}: .*{cause}") as error:
        read(b"\n".join(lines))

    assert error.value.code == "invalid_input"


def test_damage_in_a_document_names_the_line_or_the_message(read):
    lines = json.dumps({"messages": logs.chat()}, indent=2).encode().splitlines()
    with pytest.raises(ContextError, match="line 5: this is not valid JSON"):
        read(b"\n".join([*lines[:4], b"      oops", *lines[5:]]))
    with pytest.raises(ContextError, match="message 6: role is missing"):
        read([*logs.chat(), {"content": "who?"}])


def test_damaged_compression_is_an_error(read):
    packed = gzip.compress(jsonl(logs.codex()))
    with pytest.raises(ContextError, match=r"line \d+: the gzip data is cut short"):
        read(packed[:-40])
    with pytest.raises(ContextError, match=r"line \d+: the compressed data is damaged"):
        read(packed[:-8] + bytes(8))


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstandard.compress])
def test_the_size_limit_holds_after_decompression_too(read, monkeypatch, pack):
    monkeypatch.setattr(unpack, "MAX_BYTES", 2**20)

    with pytest.raises(ContextError, match="more than 1 MB, the limit"):
        read(pack(b" " * (2**20 + 1)))


def test_a_run_has_a_limit_on_requests(read, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_REQUESTS", 3)

    with pytest.raises(ContextError, match="line 10: the run has more than 3 requests"):
        read(jsonl(logs.chat() * 2))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        ({"name": "package"}, "not a log of Claude Code"),
        (logs.chat()[:1], "no reply"),
    ],
    ids=["empty", "other JSON", "no reply"],
)
def test_a_sound_file_without_a_run_says_why(read, data, reason):
    with pytest.raises(ContextError, match=reason):
        read(data)


def test_a_folder_is_searched_at_any_depth(tmp_path):
    wanted = ["a.JSON", "b/c/session.v4.jsonl.zstd", "d.jsonl.gz"]
    for name in [*wanted, "b/session.lock", "._a.json", "notes.md", "agent-1.meta.json"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    assert [log.path for log in find_logs(tmp_path)] == [tmp_path / name for name in wanted]


ODD_VALUES = [None, True, -1, 1e400, 10**30, "", "\ud800", "assistant", [], [[]], [1], {}, {"a": 1}]


def mutate_value(chance, records):
    holder = records
    while True:
        key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (isinstance(holder[key], (dict, list)) and holder[key] and chance.random() < 0.8):
            break
        holder = holder[key]
    if chance.random() < 0.2:
        del holder[key]
    else:
        holder[key] = chance.choice(ODD_VALUES)
    return "\n".join(map(json.dumps, records)).encode()


def mutate_bytes(chance, records):
    data = chance.choice([bytes, gzip.compress, zstd_frames])(jsonl(records))
    start = chance.randrange(len(data))
    return (
        data[:start] + chance.randbytes(chance.randrange(3)) + data[start + chance.randrange(9) :]
    )


@pytest.mark.parametrize("mutate", [mutate_value, mutate_bytes])
@pytest.mark.parametrize("name", LOGS)
def test_any_mutation_gives_whole_steps_or_a_clear_error(read, name, mutate):
    chance = random.Random(name)
    for _ in range(150):
        try:
            runs = read(mutate(chance, LOGS[name][1]()))
        except ContextError as error:
            assert error.code == "invalid_input"
            assert "log" in error.message
            continue
        for run in runs:
            for step in run.steps:
                assert all(isinstance(message.text, str) for message in step.messages)
                called = sorted(call.id for call in step.reply.calls)
                assert called == sorted(result.call_id for result in step.results)


@pytest.mark.parametrize("name", ["claude-code", "codex", "early-codex", "pi"])
def test_a_log_that_was_gathered_into_one_list_reads_alike(read, name):
    assert said_in(*read(LOGS[name][1]())) == as_said(logs.chat())


@pytest.mark.parametrize("name", ["claude-code", "codex", "pi", "opencode", "cline", "dsh-4"])
def test_a_count_that_is_no_number_is_damage_and_not_zero(read, name):
    damaged = re.sub(rb": [19]000\b", b': "n/a"', jsonl(LOGS[name][1]()))

    with pytest.raises(ContextError, match=r"line \d+: .*must be a count"):
        read(damaged)
