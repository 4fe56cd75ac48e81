import gzip
import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
from support.coding_runs import Run, source_lines

from ctxfold.core.items import Item
from ctxfold.policies.keep.forecast import evidence
from ctxfold.policies.keep.sightings import Scanner
from ctxfold.policies.keep.strings import Kind, strings_in

FIT = Path(__file__).parents[2] / "benchmarks" / "fit_weights.py"


def found(text, *kinds):
    strings = strings_in(text)
    spans = zip(strings.kind, strings.start, strings.size, strict=True)
    return {text[start : start + size] for kind, start, size in spans if kind in kinds}


def test_names_are_code_words_paths_and_long_numbers():
    text = (
        "看 parseHeader and max_retries in /srv/app/router.py. Ordinary 48213, not 0.12345 or 12."
    )

    names = found(text, Kind.IDENTIFIER, Kind.PATH, Kind.NUMBER)

    assert names == {"parseHeader", "max_retries", "app/router.py", "48213"}


def test_a_line_is_the_same_under_any_number_sign_or_indentation():
    forms = ["{}", "    {}\r", "  12\t{}", "12→  {}", "+\t{}", "a/b.go:7:{}", "a/b.go-8-{}"]

    strings = strings_in("\n".join(form.format("return the total") for form in forms))

    keys = strings.key[strings.kind == Kind.LINE].tolist()
    assert keys == [keys[0]] * len(forms)


@pytest.mark.parametrize("text", ["", "\n", "/", "a/", "1", "\ud800", "a." * 50_000, "-1" * 50_000])
def test_odd_text_holds_no_names(text):
    assert not found(text, Kind.IDENTIFIER, Kind.PATH, Kind.NUMBER)


def test_a_reply_that_arrives_in_several_items_is_one_step():
    reply = [Item("assistant", text, continues=True) for text in ("Reading.", "Still reading.")]
    again = [Item("assistant", text, continues=True) for text in ("Editing.", "Still editing.")]

    seen = Scanner().sightings([Item("user", "Go."), *reply, Item("user", "Go on."), *again])

    assert seen.text_age.tolist() == [2, 1, 1, 1, 0, 0]


def test_the_shipped_weights_are_for_the_inputs_that_the_code_gives():
    seen = Scanner().sightings([Item("user", "Mend the parcel_router.")])
    weights = json.loads(files("ctxfold.policies.keep").joinpath("weights.json").read_text("utf-8"))

    assert list(evidence(seen, seen.latest)) == weights["inputs"]


def test_fitting_gives_the_same_weights_in_every_process(tmp_path):
    run = Run(strategy="off")
    for number in range(40):
        run.step("\n".join(source_lines(number, 10)), say=source_lines(number - 15, 1)[0])
    (tmp_path / "agent__demo__1.json.gz").write_bytes(
        gzip.compress(json.dumps(run.history).encode())
    )

    for name in ("first", "second"):
        command = [sys.executable, FIT, tmp_path, "--updates", "50", "--out", tmp_path / name]
        subprocess.run(command, check=True)

    assert (tmp_path / "first").read_text() == (tmp_path / "second").read_text()
    assert any(json.loads((tmp_path / "first").read_text())["output"])
