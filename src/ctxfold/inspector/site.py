"""The inspector's pages: which there are, and what each is given."""

from __future__ import annotations

import json
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from hashlib import sha256
from http import HTTPStatus
from importlib.resources import files
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import urlencode

from ctxfold import pages
from ctxfold.core import limits
from ctxfold.core.errors import ContextError, invalid
from ctxfold.core.quoting import one_line, speaker
from ctxfold.engine.accounts import Dollars
from ctxfold.hosts.shared.recent import Recent
from ctxfold.inspector import plots, request_text
from ctxfold.inspector.comparison import Comparison, text_of
from ctxfold.inspector.ranking import Ranking, has_real_prices
from ctxfold.inspector.recalls import RecallFinder, trace
from ctxfold.inspector.search import occurrences
from ctxfold.inspector.sessions import find_session, format_of, setup_of
from ctxfold.inspector.timeline import Timeline
from ctxfold.store import Database

Query = Mapping[str, str]
SEARCH_SECONDS = 2.0
"""A search of many conversations stops after this long, with a link to go on."""
_STRETCHES, _CONVERSATIONS, _ORIGINALS, _LISTED = 150, 50, 40, 8
"""How many of each make a page. The last is for the short lists of folds and recalls."""
_MOST_HITS = 50
_HITS_OF_EACH = 5


class Response(NamedTuple):
    text: str
    media_type: str = "text/html"
    status: HTTPStatus = HTTPStatus.OK


@dataclass(frozen=True, slots=True)
class Paged:
    """One page of a long list."""

    items: Sequence[Any]
    start: int
    number: int
    pages: int

    @classmethod
    def of(cls, items: Sequence[Any], size: int, number: int) -> Paged:
        count = math.ceil(len(items) / size) or 1
        number = min(max(number, 1), count)
        start = (number - 1) * size
        return cls(items[start : start + size], start, number, count)


@dataclass(slots=True)
class _Opened:
    """A conversation that is kept in memory, with the requests that were last looked at."""

    timeline: Timeline
    finder: RecallFinder
    compared: Recent[Comparison] = field(default_factory=lambda: Recent(3))

    def compare(self, number: int) -> Comparison:
        found = self.compared.get(number) or Comparison(
            self.timeline, self.timeline.request(number)
        )
        self.compared.put(number, found, len(found.branch.messages))
        return found


class Site:
    """Only reads the store, a statement at a time, so that no writer waits for it."""

    def __init__(self, database: Database) -> None:
        self._database, self._lock = database, threading.Lock()
        self._opened: Recent[_Opened] = Recent(16)
        self._ranking = Ranking(database, lambda name: self._open(name).timeline.session)
        self._pages: dict[str, Callable[[Query], Response]] = {
            "": self._conversations,
            "conversation": self._conversation,
            "originals": self._originals,
            "message": self._message,
            "search": self._search,
            "request.json": self._request_json,
            "version": lambda query: Response(self._version(query.get("name")), "text/plain"),
            "live.js": lambda _: Response(_script(), "text/javascript"),
        }

    def respond(self, page: str, query: Query) -> Response:
        try:
            if page not in self._pages:
                raise invalid("There is no such page.")
            with self._lock:
                return self._pages[page](query)
        except ContextError as error:
            is_ours = error.code != "invalid_input"
            status = HTTPStatus.INTERNAL_SERVER_ERROR if is_ours else HTTPStatus.NOT_FOUND
            return self._render("problem.html", {}, problem=str(error))._replace(status=status)

    def _conversations(self, query: Query) -> Response:
        version, standings = self._version(None), self._ranking.standings()
        if query.get("order") == "recent":
            standings.sort(key=lambda standing: -standing.written)
        shown = Paged.of(standings, _CONVERSATIONS, _integer(query, "page"))
        for standing in shown.items:
            self._ranking.introduce(standing)
        return self._render(
            "conversations.html",
            query,
            version=version,
            standings=standings,
            shown=shown,
            total=reduce(Dollars.plus, (standing.dollars for standing in standings), Dollars()),
        )

    def _conversation(self, query: Query) -> Response:
        name = query.get("name", "")
        version, opened = self._version(name), self._open(name)
        timeline, recalls = opened.timeline, opened.finder.recalls()
        if not (requests := timeline.requests):
            problem = f"{name!r} has stored messages, but no request has been made of them yet."
            return self._render("problem.html", query, problem=problem, version=version)
        comparison = opened.compare(_integer(query, "request") or len(requests))
        shown_recalls = Paged.of(recalls, _LISTED, _integer(query, "recalls"))
        for recall in shown_recalls.items:
            if not (recall.is_search or recall.number):
                trace(recall, opened.compare(len(requests)))
        focus = _integer(query, "message")
        if (node := _node(query)) in comparison.branch.nodes:
            focus = comparison.branch.number_of(comparison.branch.nodes.index(node))
        focused = comparison.find(focus) if focus else None
        opening = comparison.newest_edited() if focused is None else focused
        # Someone who follows a run is waiting for its newest messages.
        is_pinned = focused is not None or ("request" in query and opening is not None)
        start = (opening or 0) if is_pinned else len(comparison.stretches) - 1
        page = _integer(query, "page") or start // _STRETCHES + 1
        return self._render(
            "conversation.html",
            query,
            version=version,
            requests=requests,
            total=timeline.session.accounts.dollars,
            has_real_prices=all(map(has_real_prices, {r.setup.profile for r in requests})),
            charts=plots.charts(
                requests,
                recalls,
                comparison.request.number,
                lambda number: address("conversation", name=name, request=number) + "#request",
            ),
            folded=Paged.of(list(filter(plots.folds, requests)), _LISTED, _integer(query, "folds")),
            recalls=recalls,
            shown_recalls=shown_recalls,
            comparison=comparison,
            stretches=Paged.of(comparison.stretches, _STRETCHES, page),
            opening=opening,
            focus=focus,
            focused=focused,
        )

    def _originals(self, query: Query) -> Response:
        comparison = self._open(query.get("name", "")).compare(_integer(query, "request"))
        first, last = _integer(query, "first"), _integer(query, "last")
        items = comparison.branch.surface.transcript[max(first - 1, 0) : last]
        shown = Paged.of(items, _ORIGINALS, _integer(query, "page"))
        return self._render("originals.html", query, comparison=comparison, shown=shown)

    def _message(self, query: Query) -> Response:
        timeline, node = self._open(query.get("name", "")).timeline, _node(query)
        if (message := timeline.session.messages.get(node)) is None:
            raise invalid("There is no such message.")
        items = format_of(setup_of(timeline.session)).read(message)
        request = timeline.first_sent.get(node, 0)
        return self._render("message.html", query, message=message, items=items, request=request)

    def _request_json(self, query: Query) -> Response:
        comparison = self._open(query.get("name", "")).compare(_integer(query, "request"))
        text = json.dumps(request_text.as_json(comparison), indent=2, default=bytes.hex)
        return Response(text, "application/json")

    def _search(self, query: Query) -> Response:
        if not (phrase := query.get("q", "").strip()) or len(phrase) > limits.QUERY_CHARS:
            raise invalid(f"A search takes 1 to {limits.QUERY_CHARS:,} characters.")
        if name := query.get("name"):
            hits = list(occurrences(self._open(name).timeline, phrase))
            shown = Paged.of(hits, _MOST_HITS, _integer(query, "page"))
            return self._render("search_one.html", query, count=len(hits), shown=shown)
        names = [s.name for s in sorted(self._ranking.standings(), key=lambda s: -s.written)]
        searched, deadline = _integer(query, "skip"), time.monotonic() + SEARCH_SECONDS
        found, problems = {}, []
        for name in names[searched:]:
            try:
                timeline = Timeline.load(self._database, name)
                if hits := list(islice(occurrences(timeline, phrase), _HITS_OF_EACH + 1)):
                    found[name] = hits
            except ContextError as error:
                problems.append(f"{name} was passed over. {error}")
            searched += 1
            if time.monotonic() > deadline or sum(map(len, found.values())) >= _MOST_HITS:
                break
        return self._render(
            "search_all.html",
            query,
            named=[name for name in names if phrase.casefold() in name.casefold()][:_MOST_HITS],
            found=found,
            most=_HITS_OF_EACH,
            problems=problems,
            searched=searched,
            conversations=len(names),
        )

    def _open(self, name: str) -> _Opened:
        # Taken out while it is read, so that one that fails half-way is not used again.
        opened = self._opened.pop(name)
        if opened and opened.timeline.session.log.is_current() is not None:
            opened.timeline.catch_up()
        else:
            if not self._version(name):
                find_session(self._database, name)
            timeline = Timeline.load(self._database, name)
            opened = _Opened(timeline, RecallFinder(timeline))
        self._opened.put(name, opened, len(opened.timeline.arrivals))
        return opened

    def _version(self, name: str | None) -> str:
        """Return text that changes with every write to a session, or to any for None."""
        if name is None:
            digests = (head.digest for head in self._database.heads().values())
            return sha256(repr(list(digests)).encode()).hexdigest()
        head = self._database.head(name) if name.isprintable() else None
        return repr(head) if head else ""

    def _render(self, template: str, query: Query, **values: object) -> Response:
        shared = {"store": self._database.label, "query": query, "version": None}
        return Response(pages.render(__package__, template, **(_HELPERS | shared | values)))


def address(page: str, query: Query | None = None, /, **changes: object) -> str:
    """Return a relative link, which keeps the secret that the page's own address begins with."""
    values = {key: value for key, value in {**(query or {}), **changes}.items() if value}
    return f"./{page}?{urlencode(values)}".removesuffix("?")


def _integer(query: Query, key: str) -> int:
    """Return a number from the address, or 0 if it has none."""
    text = query.get(key, "0")
    if not (text.isascii() and text.isdecimal() and len(text) < 12):
        raise invalid(f"{key} must be a whole number.")
    return int(text)


def _node(query: Query) -> bytes:
    try:
        return bytes.fromhex(query.get("node", ""))
    except ValueError:
        raise invalid("There is no such message.") from None


def _script() -> str:
    return files(__package__).joinpath("templates/live.js").read_text(encoding="utf-8")


_HELPERS: dict[str, object] = {
    "address": address,
    "differ": lambda one, other: not math.isclose(one, other, abs_tol=1e-9),
    "facts": request_text.facts,
    "fitting": pages.DollarFormat.fitting,
    "folds": plots.folds,
    "local_time": lambda seconds: time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds)),
    "one_line": one_line,
    "preamble": request_text.preamble,
    "pretty": request_text.pretty,
    "saving_of": pages.Saving.of,
    "speaker": speaker,
    "text_of": text_of,
}
