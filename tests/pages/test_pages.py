"""The parts that every page is made of."""

import random
import re
from decimal import Decimal

import pytest
from support.browser import HOSTILE, assert_sound

from ctxfold import ContextError
from ctxfold.pages import (
    ChartLine,
    ChartMarker,
    Dot,
    Guide,
    LineChart,
    Saving,
    ScatterChart,
    compact,
    render,
    write_private,
)


def sample(name, text):
    sizes = LineChart(
        "Size",
        "count",
        [
            ChartLine(name, [n % 40 * 900 for n in range(150)]),
            ChartLine("off", range(0, 90_000, 600), "grey"),
        ],
        [
            ChartMarker(40, name, "diamond", 35_100, "orange", "#edit"),
            ChartMarker(70, "recall", "dot", 26_100, "purple"),
            ChartMarker(100, "pause", "rule"),
        ],
        [Guide("window", 70_000)],
    )
    dots = [Dot(name, 0.0021, 0.9, (0.7, 1)), Dot("off", 0.0047, 0.4)]
    scores = ScatterChart("Score", dots, "dollars", "dollars")
    values = {"saving": Saving.of(0.1942, 0.2), "sizes": sizes, "scores": scores}
    return render("pages.sample_report", "sample.html", name=name, text=text, **values)


@pytest.mark.slow
def test_a_page_keeps_text_as_text_and_works_by_keyboard_on_a_phone(page, tmp_path):
    write_private(tmp_path / "a.html", sample(HOSTILE + "x" * 200, f"\n {HOSTILE}\0\u202e\ud800"))
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))

    page.goto((tmp_path / "a.html").as_uri())
    for key in ("Tab", "Tab", "Tab", "Enter", "Tab"):
        page.keyboard.press(key)

    assert page.locator(":focus pre").text_content() == f"\n {HOSTILE}\\x00\\u202e\\ud800"
    assert page.get_by_role("rowheader").first.bounding_box()["width"] > 300
    assert fetched == [page.url]
    assert_sound(page)


def test_a_small_saving_is_not_rounded_away():
    saving = Saving.of(0.1942, 0.2)

    assert (saving.spent, saving.baseline) == ("$0.1942", "$0.2000")
    assert str(saving) == "$0.0058 (2.9%) less"
    assert str(Saving.of(1250, 1000)) == "$250.00 (25.0%) more"
    assert Saving.of(0, 0).percent == "n/a"


def test_printed_amounts_add_up_and_give_the_printed_percentage():
    chance = random.Random(1)
    for _ in range(500):
        baseline = 10 ** chance.uniform(-3, 4)
        saving = Saving.of(baseline * chance.uniform(0.2, 1), baseline)
        spent, whole, saved, share = (
            Decimal(re.sub("[$,%]", "", text))
            for text in (saving.spent, saving.baseline, saving.saved, saving.percent)
        )

        assert spent + saved == whole
        assert abs(100 * saved / whole - share) < 0.2


def test_counts_on_an_axis_are_short():
    assert list(map(compact, (0, 950, 2500, 999_900, 1_200_000))) == "0 950 2.5k 1M 1.2M".split()


def test_a_long_line_is_thinned_but_keeps_its_peak_and_its_gaps():
    line = ChartLine("size", [1] * 7_001 + [100, None] + [1] * 20_000)

    path = LineChart("Size", "count", [line]).path(line)

    assert path.count("M") == 2
    assert path.count("L") < 1_300
    assert "25.93 4.76" in path


@pytest.mark.parametrize("values", [[], [0], [None, None]])
def test_a_chart_of_nothing_still_has_axes(values):
    chart = LineChart("Cost", "dollars", [ChartLine("cost", values)])

    assert chart.y.ticks()[0] == (0, "$0.00")
    assert chart.x.place(0) == 0


def test_a_page_is_private_even_where_a_public_file_was(tmp_path):
    (old := tmp_path / "a.html").write_text("old")
    old.chmod(0o644)

    write_private(old, "new")

    assert (old.read_text(), old.stat().st_mode & 0o777) == ("new", 0o600)
    with pytest.raises(ContextError, match="cannot be written"):
        write_private(tmp_path / "missing" / "a.html", "new")
