"""What gives way, and in which order, when images pile up or the window is full."""

import base64
import json
import random
from dataclasses import replace

import pytest
from support.coding_runs import PRICES, WORDS, Run, source
from support.contexts import compress

from ctxfold import Context, Profile

RULE = "Never touch the production database."
TASK = "Mend the parcel router."


def image(seed, size=300):
    data = base64.b64encode(random.Random(seed).randbytes(size)).decode()
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}


def paste(seed):
    words = " ".join(random.Random(seed).choices(WORDS, k=2_000))
    return f"What is wrong in log {seed}?\n{words}\n<protect>Tag {seed}.</protect>\n{words}"


def sent(request):
    return json.dumps(request.messages, ensure_ascii=False)


def say(run, content, reply="Noted."):
    run.history.append({"role": "user", "content": content})
    request = run.request()
    run.history.append({"role": "assistant", "content": reply})
    return request


@pytest.mark.parametrize("caption", ["", "Screenshot {}:", "Now on the page about {word}"])
def test_old_screenshots_in_the_users_role_give_way_before_the_task(caption):
    run = Run(window=40_000)
    for number in range(60):
        run.step("A screenshot follows.", tool="click", x=number)
        words = caption.format(number, word=WORDS[number % len(WORDS)])
        text = [{"type": "text", "text": words}] if caption else []
        run.history.append({"role": "user", "content": [*text, image(number)]})
        request = run.request()
        assert request.messages[0]["content"] == TASK
        assert run.history[-1] in request.messages

    assert 3 <= sent(request).count("data:image") < 25


def test_screenshots_do_not_pile_up_even_where_the_cache_makes_them_nearly_free():
    run = Run(profile=PRICES | {"cache_read": 0.000_1})
    for number in range(110):
        run.step("A screenshot follows.", tool="click", x=number)
        run.history.append({"role": "user", "content": [image(number)]})

    assert 80 < max(sent(request).count("data:image") for request in run.requests) < 100


def test_what_the_user_says_beside_an_old_image_stays_and_so_do_the_newest_few():
    run = Run()
    for number in range(12):
        say(run, [{"type": "text", "text": f"Rule {number} is in the picture."}, image(number)])

    text = sent(run.expire())

    assert all(f"Rule {number} is in the picture." in text for number in range(12))
    assert "[ctxfold: 1 image hidden; recall m0002]" in text
    assert image(0)["image_url"]["url"] not in text
    assert all(image(number)["image_url"]["url"] in text for number in (9, 10, 11))


@pytest.mark.parametrize("limit", [{"max_images": 20}, {"max_request_bytes": 300_000}])
def test_requests_keep_within_the_providers_limits_with_few_breaks_of_the_cache(limit):
    run = Run(profile=PRICES | limit, config={"fold": {"enabled": False}})
    requests = [say(run, [image(number, 10_000)]) for number in range(60)]

    for number, request in enumerate(requests):
        assert sent(request).count("data:image") <= limit.get("max_images", 60)
        assert len(sent(request)) <= limit.get("max_request_bytes", 10**7)
        assert image(number, 10_000) in request.messages[-1]["content"]
    assert 1 <= sum(bool(request.changes) for request in requests) <= 6


def test_text_alone_is_kept_within_the_limit_on_bytes():
    run = Run(profile=PRICES | {"max_request_bytes": 120_000}, config={"fold": {"enabled": False}})
    run.browse(60)

    assert max(len(sent(request)) for request in run.requests) <= 120_000


def test_what_the_user_has_just_sent_is_left_to_the_provider():
    model = replace(Profile(window=1_000_000), max_images=2)
    history = [{"role": "user", "content": [image(number) for number in range(3)]}]

    with Context(":memory:", model=model) as context:
        assert context.prepare(history).messages == history


@pytest.mark.parametrize("summarises", [False, True])
def test_old_pastes_give_way_before_a_short_rule_and_before_the_current_steps(summarises):
    asked = []
    summarize = (lambda request: asked.append(request) or "Logs were read.") if summarises else None
    run = Run(window=40_000, summarize=summarize)
    say(run, RULE)
    for number in range(12):
        say(run, paste(number))
        run.step(source(number, 20), path=f"{number}.py")
        run.step("ok", tool="touch", path="done")
        text = sent(run.request())
        assert TASK in text
        assert RULE in text
        assert json.dumps(paste(number)) in text
        assert json.dumps(source(number, 20)) in text

    assert json.dumps(paste(0)) not in text
    assert "What is wrong in log 0?" in text
    assert "Tag 0." in text
    assert ("Logs were read." in text) == summarises
    assert len(asked) <= 6


@pytest.mark.parametrize("compressed", [False, True])
def test_a_paste_gives_way_again_after_a_first_cut_and_inside_a_block(compressed):
    run = Run(window=40_000)
    say(run, "\n".join(paste(number) for number in range(4)))
    say(run, "Go on.", reply=source("reply", 40))
    say(run, "And on.")
    for number in range(6):
        run.step("ok", tool="touch", path=f"{number}")
    if compressed:
        run.request()
        assert "Stored" in compress(
            run.context, "Logs were read.", startRef="m0002", endRef="m0006"
        )

    for number in range(5):
        run.step(source(number, 200), path=f"{number}.py")
        assert all(source(earlier, 200) in run.shown() for earlier in range(number + 1))

    assert "What is wrong in log 0?" in run.shown()
    assert ("Logs were read." in run.shown()) == compressed


def test_a_large_document_stays_while_everything_fits():
    run = Run(window=40_000)
    document = "\n".join(paste(number) for number in range(6))
    say(run, document)
    say(run, "Thanks.")

    assert run.request().tokens > 30_000
    assert {"role": "user", "content": document} in run.request().messages


def test_of_many_short_messages_the_task_goes_last():
    run = Run(window=6_000)
    for number in range(250):
        request = say(run, f"Remark {number}: " + "keep the ledger tidy, " * 4)

    assert "Remark 0:" not in sent(request)
    assert request.messages[0]["content"] == TASK


def test_reads_give_way_before_changes_and_failures():
    run = Run(window=9_000)
    run.step("refunded", tool="issue_refund", order=88213)
    for number in range(260):
        run.step(source(number, 6), path=f"src/part_{number}.py", say="Reading on.")

    text = run.shown()

    assert "src/part_3.py" not in text
    assert "order=88213 → `refunded`" in text


def test_a_recent_result_that_must_make_room_still_says_how_it_ended():
    run = Run(window=12_000)
    for number in range(5):
        run.step(f"{source(number, 130)}\n{number + 1} failed", tool="bash", command=f"t {number}")

    text = run.shown()

    assert "result cut to make room" in text
    assert all(f"{number + 1} failed" in text for number in range(5))
