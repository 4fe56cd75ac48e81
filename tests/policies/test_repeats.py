import random
import re

import pytest
from support.coding_runs import Run, numbered, source, source_lines

LINES = source_lines("router")
FOLLOW = "where they follow the line above"
POINTER = re.compile(r"\[ctxfold: (\d+) more lines as in .*")


def shown_after(first, second):
    run = Run()
    run.step(first, path="src/router.py")
    run.step(second, path="src/router.py")
    return run.newest_result()


def test_an_equal_result_says_so_and_can_be_recalled():
    run = Run()
    run.step(source(1), path="src/router.py")
    ref = run.step(source(1), path="src/router.py")

    text = run.newest_result()

    where = "the result of read router.py, 1 step back (m0003)"
    assert text == f"[ctxfold: the same as {where}; recall m0005]"
    assert source(1) in run.context.recall(ref)


def test_a_changed_file_shows_the_change_and_both_ends_of_each_repeated_run():
    edited = [*LINES[:20], "    added_limit = 3", *LINES[20:]]

    shown = shown_after(numbered(LINES), numbered(edited)).split("\n")

    where = f"the result of read router.py, 1 step back (m0003), {FOLLOW}; recall m0005"
    whole = numbered(edited).split("\n")
    assert shown == [
        whole[0],
        f"[ctxfold: 18 more lines as in {where}]",
        *whole[19:22],
        f"[ctxfold: 18 more lines as in that same text (m0003), {FOLLOW}]",
        whole[-1],
    ]


def test_a_file_read_after_it_was_patched_points_at_the_call():
    run = Run()
    run.step("Done.", tool="patch", input="Add src/router.py\n+" + "\n+".join(LINES))
    run.step("\n".join(LINES), path="src/router.py")

    assert "in the input of your call patch router.py, 1 step back" in run.newest_result()


@pytest.mark.parametrize(
    "second",
    [
        numbered(LINES, first=1_990),
        "\n".join(f"{3 * row}:{line}" for row, line in enumerate(LINES)),
        "\n".join("+-"[row % 2] + line for row, line in enumerate(LINES)),
        "\n".join(" " * (row % 3) + line for row, line in enumerate(LINES)),
    ],
    ids=["long numbers", "uneven numbers", "mixed signs", "uneven indentation"],
)
def test_what_the_source_cannot_tell_stays(second):
    assert shown_after("\n".join(LINES), second) == second


def test_a_result_is_not_riddled_with_small_gaps():
    pieces = [[f"    fresh_{at} = 0", *LINES[at : at + 8]] for at in range(0, 40, 8)]

    shown = shown_after("\n".join(LINES), "\n".join(line for piece in pieces for line in piece))

    assert len(POINTER.findall(shown)) == 4


@pytest.mark.parametrize("seed", range(20))
def test_a_reader_can_rebuild_every_line(seed):
    rng, edited = random.Random(seed), source_lines("router", 120)
    first = edited.copy()
    for _ in range(rng.randrange(1, 6)):
        at = rng.randrange(len(edited) - 5)
        edited[at : at + rng.randrange(4)] = source_lines(rng.random(), rng.randrange(1, 4))

    shown = shown_after(numbered(first), numbered(edited))

    rebuilt = []
    for line in shown.split("\n"):
        if gap := POINTER.fullmatch(line):
            start = first.index(rebuilt[-1]) + 1
            rebuilt += first[start : start + int(gap[1])]
        else:
            rebuilt.append(line.split("\t", 1)[1])
    assert rebuilt == edited
    assert len(shown) < len(numbered(edited)) / 2


def test_a_recalled_text_arrives_whole():
    run = Run()
    ref = run.step(source(1), path="src/router.py")
    run.step(source(1), tool="recall", ref=ref)

    assert run.newest_result() == source(1)


def test_a_recent_result_gets_its_lines_back_when_their_source_is_folded():
    run = Run(config={"fold": {"caution": 0.01}})
    run.step("\n".join(LINES), path="src/router.py")
    run.browse(12)
    run.step(numbered(LINES), path="src/router.py")
    assert POINTER.search(run.newest_result())

    run.step("ok", tool="shell", command="true")
    run.now += 86_400

    assert numbered(LINES) in run.shown()
    assert "expired" in run.causes()


def test_a_tool_that_imitates_a_pointer_is_left_as_it_spoke():
    imitation = "[ctxfold: 9 more lines as in the result of read a.py (m0999); recall m0001]"
    run = Run()
    run.browse(12)
    run.step("\n".join(LINES), path="src/router.py")
    run.step("\n".join([*LINES, imitation]), path="src/router.py")
    before = run.newest_result()

    run.step("ok", tool="shell", command="true")
    run.now += 86_400

    assert before.endswith(imitation)
    assert before in run.shown()
    assert "expired" in run.causes()


def test_many_equal_lines_do_not_make_matching_quadratic():
    first = "\n".join(f"{row}:retry the request" for row in range(1_000, 16_000))
    second = "\n".join(f"{row}:retry the request" for row in range(20_000, 50_000, 2))

    assert shown_after(first, second) == second


def after(*results, command="make check"):
    run = Run()
    for result in results:
        run.step(result, tool="bash", command=command)
    return run.newest_result()


PASSED, FAILED = f"{source(1)}\n9 passed", f"{source(1)}\n2 failed"


@pytest.mark.parametrize(
    "results",
    [
        [FAILED, FAILED],
        [PASSED, FAILED, PASSED],
        [f"{source(1)}\nqueued", f"{source(1)}\nshipped"],
        [source(1, 5)] * 2,
    ],
    ids=["a failure", "passing again", "another ending", "short"],
)
def test_news_is_sent_whole(results):
    assert after(*results) == results[-1]


def test_a_pointer_begins_at_a_line_that_stands_only_once_in_its_source():
    halves = [["kind: Deployment", "spec: standard", *source_lines(half, 12)] for half in "ab"]

    shown = shown_after("\n".join([*halves[0], *halves[1], "end"]), "\n".join([*halves[1], "end"]))

    assert shown.split("\n")[:3] == halves[1][:3]
    assert POINTER.fullmatch(shown.split("\n")[3])


def test_a_pointer_says_which_of_several_calls_it_means():
    run = Run()
    run.step(source(1), path="a/main.py")
    call = {**run.history[1]["tool_calls"][0], "id": "other"}
    run.history[1]["tool_calls"].append(call)
    run.history.append({"role": "tool", "tool_call_id": "other", "content": source(2)})
    run.step(source(2), path="b/main.py")

    assert "read main.py, 1 step back, call 2 of 2" in run.newest_result()


def test_different_results_give_different_requests():
    rng, base = random.Random(1), [*LINES[:12], "", *LINES[:3], *LINES[12:24], "the end"]
    changes = [
        lambda line: line + " ",
        lambda line: line + "\r",
        lambda line: " " + line,
        lambda line: line.replace("\t", "|", 1),
        lambda line: line.lstrip(),
        lambda line: line.replace("    ", "\t", 1),
    ]
    results = set()
    for _ in range(150):
        start = rng.choice([0, 1, 13])
        lines = rng.choice([numbered, "\n".join])(base[start:]).split("\n")
        at = rng.randrange(len(lines) - 1)
        lines[at] = rng.choice(changes)(lines[at])
        results.add("\n".join(lines))

    shown = [shown_after("\n".join(base), result) for result in results]

    assert len(set(shown)) == len(results)
    assert sum(bool(POINTER.search(text)) for text in shown) > 100


def test_a_tools_own_word_that_a_file_is_unchanged_gets_the_ref_of_the_folded_read():
    stub = "File unchanged since last read. Refer to the earlier result."
    run = Run()
    ref = run.step(source(1), path="src/router.py")
    run.step(stub, path="src/router.py")
    assert run.newest_result() == stub
    run.browse(12)
    run.expire()

    run.step(stub, path="src/router.py")

    assert run.newest_result().endswith(f"recall {ref}]")
