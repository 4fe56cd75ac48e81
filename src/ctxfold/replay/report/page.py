"""The report as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from ctxfold.core.quoting import whole_text
from ctxfold.formats import FORMATS
from ctxfold.replay.outcome import BASELINE, Edit, Outcome, Replay, relative, totals
from ctxfold.replay.report import wording
from ctxfold.replay.report.chart import COST, SIZE, chart
from ctxfold.replay.report.markup import element
from ctxfold.replay.run import Message

HIDDEN_CHARACTERS = 2_000
"""Of each hidden message. What the model saw instead is shown whole."""
CAUSES = {
    "repeat": "repeated visible text",
    "cost": "a fold paid for itself",
    "expired": "the cache had expired",
    "window": "the window was filling",
    "duplicate": "duplicate result",
}
POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def as_page(replays: Sequence[Replay], summary_tokens: int) -> bytes:
    total = totals(replays)
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", http_equiv="Content-Security-Policy", content=POLICY),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("title", "ctxfold replay"),
        element("style", files(__package__).joinpath("page.css").read_text(encoding="utf-8")),
    )
    body = element(
        "body",
        element("p.brand", "ctxfold replay"),
        element("h1", _verdict(total)),
        _list("ul.muted", wording.caveats(total, summary_tokens)),
        *[_overview(replays, total)] if len(replays) > 1 else (),
        *(_run(number, replay) for number, replay in enumerate(replays, start=1)),
    )
    page = tostring(element("html", head, body, lang="en"), encoding="unicode", method="html")
    return f"<!doctype html>\n{page}\n".encode(errors="backslashreplace")


def _verdict(total: dict[str, Outcome]) -> str:
    strategy = next((name for name in total if name != BASELINE), None)
    if strategy is None or relative(total, strategy) is None:
        return "Estimated bills"
    ours, theirs = (wording.dollars(total[name].bill.dollars) for name in (strategy, BASELINE))
    return f"An estimated {ours} with {strategy}, against {theirs} with no management"


def _list(name: str, lines: Sequence[str]) -> Element:
    return element(name, *(element("li", line) for line in lines))


def _table(name: str, columns: Sequence[str], rows: Sequence[Sequence[Element | str]]) -> Element:
    head = element("tr", *(element("th", column) for column in columns))
    body = (element("tr", *(element("td", cell) for cell in row)) for row in rows)
    return element("div.scroll", element(name, head, *body))


def _bills(outcomes: dict[str, Outcome]) -> Element:
    longest = max(outcome.bill.dollars for outcome in outcomes.values()) or 1
    rows: list[list[Element | str]] = []
    for strategy, outcome in outcomes.items():
        width = 0 if outcome.failure else outcome.bill.dollars / longest
        bar = element(f"div.bar.{strategy}", style=f"width:{width:.1%}")
        rows.append(
            [element(f"b.{strategy}", strategy), bar, *wording.cells(outcomes, strategy)[1:]]
        )
    return _table("table.bills", [wording.COLUMNS[0], "", *wording.COLUMNS[1:]], rows)


def _overview(replays: Sequence[Replay], total: dict[str, Outcome]) -> Element:
    rows: list[list[Element | str]] = [
        [
            element("a", replay.name, href=f"#run-{number}"),
            f"{replay.requests:,}",
            *(wording.cells(replay.outcomes, strategy)[1] for strategy in total),
        ]
        for number, replay in enumerate(replays, start=1)
    ]
    return element(
        "section",
        element("h2", f"All {len(replays):,} runs"),
        element("p.muted", wording.extent(replays)),
        _bills(total),
        _table("table.runs", ["run", "requests", *total], rows),
    )


def _run(number: int, replay: Replay) -> Element:
    key = "Dots are recalls. Upright dotted lines are pauses that emptied the cache."
    return element(
        "section",
        element("h2", replay.name),
        element("p.muted", " · ".join([wording.extent([replay]), *wording.pricing(replay)])),
        _bills(replay.outcomes),
        element("div.charts", chart(replay, SIZE), chart(replay, COST)),
        _list("ul.muted", [key, *(_sentence(remark) for remark in wording.remarks(replay))]),
        *_edit_lists(replay),
        id=f"run-{number}",
    )


def _sentence(remark: str) -> str:
    return f"{remark[0].upper()}{remark[1:]}."


def _edit_lists(replay: Replay) -> Iterator[Element]:
    for strategy, outcome in replay.outcomes.items():
        if outcome.edits:
            title = element(
                "summary",
                element(f"b.{strategy}", strategy),
                f" made {wording.counted(len(outcome.edits), 'edit')}",
            )
            yield element("details.edits", title, *map(_edit, outcome.edits), open="")


def _edit(edit: Edit) -> Element:
    title = element(
        "summary",
        element("span", f"request {edit.request:,}"),
        element("b", CAUSES.get(edit.cause, edit.cause)),
        element("code", edit.refs),
        element("span.muted", f"{edit.tokens_before:,} → {edit.tokens_after:,} tokens"),
    )
    hidden = [part for ref, message in edit.hidden for part in _excerpt(ref, message)]
    if edit.hidden_before:
        earlier = wording.counted(edit.hidden_before, "message")
        hidden.append(element("p.muted", f"The notes that already stood for {earlier}."))
    panes = element(
        "div.panes",
        _pane("What was hidden", *hidden or [element("p.muted", "Nothing.")]),
        _pane("What the model saw instead", element("pre", edit.shown)),
    )
    return element("details.edit", title, panes)


def _pane(title: str, *content: Element) -> Element:
    return element("div", element("h3", title), element("div.pane", *content, tabindex=0))


def _excerpt(ref: str, message: Message) -> Iterator[Element]:
    text = "\n".join(map(whole_text, FORMATS["openai"].read(message)))
    yield element("h4", f"{ref} {message['role']}")
    yield element("pre", text[:HIDDEN_CHARACTERS])
    if (more := len(text) - HIDDEN_CHARACTERS) > 0:
        yield element("p.muted", f"… and {wording.counted(more, 'more character')}")
