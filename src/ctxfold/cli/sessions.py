"""`ctxfold sessions`: looks into a store, and removes sessions from it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from typing import Any

import click

from ctxfold.core.errors import Refused, invalid
from ctxfold.core.items import Json
from ctxfold.core.quoting import one_line, printable
from ctxfold.engine import recall, search
from ctxfold.engine.stats import describe_stats
from ctxfold.inspector import request_text, sessions
from ctxfold.inspector.comparison import Comparison
from ctxfold.inspector.timeline import Timeline
from ctxfold.pages import counted
from ctxfold.store import Database, idle_sessions, open_database

_store = click.argument("store")
_session = click.argument("session", required=False)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_yes = click.option("--yes", is_flag=True, help="Do not ask first.")
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


@click.group("sessions")
def command() -> None:
    """List, read, export, delete and prune the sessions in a store.

    STORE is a SQLite file or a postgresql:// URL. SESSION may be left out if there is only one.
    """


@command.command("list")
@_store
@_json
def list_sessions(store: str, as_json: bool) -> None:
    """List the sessions, with their sizes and anything unfinished."""
    with _opened(store) as database:
        found = [sessions.overview(database, name) for name in database.sessions()]
    _print(found, as_json, map(_overview_line, found) if found else ["The store is empty."])


@command.command()
@_store
@_session
@click.option("--ref", help="Print this message (m0007), range or block (b2) in full.")
@click.option(
    "--request",
    "number",
    type=int,
    metavar="N",
    help="Print what the model saw in the Nth request, with the reason for each edit.",
)
@_json
def show(
    store: str, session: str | None, ref: str | None, number: int | None, as_json: bool
) -> None:
    """List a session's messages, and how the model sees each."""
    with _opened(store) as database:
        timeline = Timeline.load(database, sessions.find_session(database, session))
        comparison = None if number is None else Comparison(timeline, timeline.request(number))
        surface = comparison.branch.surface if comparison else sessions.surface_of(timeline.session)
        if ref is not None:
            text = recall.recall(surface, ref)
            _print({"ref": ref, "text": text}, as_json, text.replace("\r\n", "\n").split("\n"))
        elif comparison:
            _print(request_text.as_json(comparison), as_json, request_text.as_lines(comparison))
        else:
            rows = list(sessions.message_rows(surface))
            _print(rows, as_json, map(_message_line, rows))


@command.command("search")
@_store
@click.argument("query")
@click.option("--session", help="Search only this session.")
@_json
def search_sessions(store: str, query: str, session: str | None, as_json: bool) -> None:
    """Find text in the sessions' histories, hidden parts included."""
    hits: list[Json] = []
    with _opened(store) as database:
        names = [sessions.find_session(database, session)] if session else database.sessions()
        for name in names:
            texts = search.documents(sessions.surface_of(sessions.load(database, name)))
            hits += ({"session": name, **asdict(hit)} for hit in search.search(texts, query))
    _print(hits, as_json, map(_hit_line, hits) if hits else ["Nothing matches."])


@command.command()
@_store
@_session
@_json
def stats(store: str, session: str | None, as_json: bool) -> None:
    """Print a session's sizes, savings, usage and transitions."""
    with _opened(store) as database:
        stored = sessions.load(database, sessions.find_session(database, session))
    figures = sessions.stats_of(stored)
    _print(figures, as_json, _stats_lines(figures))


@command.command()
@_store
@_session
@click.option("--events", is_flag=True, help="Export all that is stored: forks, edits and usage.")
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False), help="Write this new file, not stdout."
)
def export(store: str, session: str | None, events: bool, output: str | None) -> None:
    """Write a session's whole history as JSONL, one message a line."""
    with _opened(store) as database:
        name = sessions.find_session(database, session)
        values = (
            sessions.events(database, name) if events else sessions.load(database, name).history()
        )
        lines = (json.dumps(value, default=bytes.hex) for value in values)
        if output is None:
            for line in lines:
                click.echo(line)
        else:
            _write_private(output, lines)


@command.command()
@_store
@click.argument("session")
@_yes
def delete(store: str, session: str, yes: bool) -> None:
    """Delete a session, and erase its text from the store's files."""
    with _opened(store) as database:
        if not database.is_half_deleted(session):
            sessions.find_session(database, session)
        if not yes:
            click.confirm(f"Delete the session {session!r} for good?", abort=True)
        database.delete(session)
    click.echo(f"Deleted {session!r}.")


@command.command()
@_store
@click.option(
    "--older-than", "age", required=True, metavar="AGE", help="Such as 90m, 12h, 30d or 8w."
)
@click.option("--dry-run", is_flag=True, help="List those sessions, and delete nothing.")
@_yes
@_json
def prune(store: str, age: str, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Delete the sessions whose last write is older than AGE, and erase their text."""
    if not (given := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", age.strip())):
        raise invalid(f"--older-than takes a number and s, m, h, d or w, such as 30d; not {age!r}.")
    with _opened(store) as database:
        idle = idle_sessions(database, float(given[1]) * _SECONDS[given[2]])
        if idle and not (yes or dry_run):
            click.confirm(f"Delete {counted(len(idle), 'session')} for good?", abort=True, err=True)
        names = list(idle) if dry_run else database.delete_unchanged(idle)
    outcome = f"{'Would delete' if dry_run else 'Deleted'} {counted(len(names), 'session')}."
    _print({"sessions": names, "deleted": not dry_run}, as_json, [*names, outcome])


@contextmanager
def _opened(store: str) -> Iterator[Database]:
    with closing(open_database(store, create=False)) as database:
        try:
            yield database
        except Refused as refusal:
            raise invalid(f"{refusal}.".replace("search_history", "`sessions search`")) from None


def _print(value: Any, as_json: bool, lines: Iterable[str]) -> None:
    for line in [json.dumps(value, default=bytes.hex)] if as_json else map(printable, lines):
        click.echo(line)


def _write_private(path: str, lines: Iterable[str]) -> None:
    """An export holds what the store holds, so it gets the same mode and replaces nothing."""
    try:
        with open(path, "x", encoding="ascii", opener=lambda p, f: os.open(p, f, 0o600)) as file:
            file.writelines(f"{line}\n" for line in lines)
    except OSError as error:
        raise invalid(f"{path} cannot be written: {error.strerror}.") from error


def _overview_line(found: Json) -> str:
    if "error" in found:
        return f"{found['session']}: {found['error']}"
    line = "{session}: {messages} messages, {requests} requests, {format}, {strategy}, {updated}"
    return ", ".join([line.format(**found), *_unfinished(found["status"])])


def _unfinished(status: Json) -> Iterator[str]:
    if status["uncommitted_transitions"]:
        yield "a transition was started and not committed"
    if status["unclosed_transitions"]:
        yield "a transition was committed and not closed"
    for purpose in dict.fromkeys(status["pending_calls"]):
        yield f"a {purpose} is pending"


def _message_line(row: Json) -> str:
    start = one_line(row["start"], 60)
    return f"{row['ref']} {row['state']:<9} {row['tokens']:>6}  {row['speaker']}: {start}"


def _hit_line(hit: Json) -> str:
    return f"{hit['session']} {hit['ref']} {hit['speaker']}: {' '.join(hit['excerpt'].split())}"


def _stats_lines(figures: Json) -> Iterator[str]:
    yield from describe_stats(figures).splitlines()
    for kind, label in (("billed", "With recorded usage"), ("estimated", "Without, estimated")):
        yield (
            "{label}: {requests} calls, {prompt_tokens} prompt tokens ({cache_read_tokens} cached),"
            " {output_tokens} output, ${dollars:.4f}."
        ).format(label=label, **figures["usage"][kind])
    for transition in figures["transitions"]:
        yield "Window {window}: {kind} ({cause}), {outcome}.".format(**transition)
    yield from (f"Unfinished: {what}." for what in _unfinished(figures["status"]))
