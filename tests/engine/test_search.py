import re

from support.coding_runs import Run, source


def search(run, query):
    run.request()
    return run.context.run_tool("search_history", {"query": query})


def refs(text):
    return re.findall(r"^m\d+", text, re.MULTILINE)


def test_the_users_words_lead_then_whole_words_then_parts_of_words():
    run = Run()
    part = run.step("import ledger")
    whole = run.step("import router\nthe port is closed")
    answer = run.step("Use port 8443.", tool="AskUserQuestion")

    assert refs(search(run, "port")) == [answer, whole, part]


def test_it_says_how_many_hits_it_does_not_show():
    run = Run()
    for number in range(27):
        run.step(f"depot {number}")

    assert "7 more matched" in search(run, "depot")
    assert "more matched" not in search(run, "depot 26")


def test_a_hit_in_a_large_message_leads_to_its_passage():
    run = Run()
    ref = run.step(f"{source(1, 400)}\nthe quota is 41\n{source(2, 400)}")

    offset, length = re.search(r"offset (\d+), length (\d+)", search(run, "quota")).groups()
    passage = run.context.run_tool("recall", {"ref": ref, "offset": offset, "length": length})

    assert "\nthe quota is 41\n" in passage
    assert passage.startswith("    ")
    assert len(passage) < 3_000
