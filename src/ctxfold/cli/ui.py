"""`ctxfold ui`: the inspector, in a browser."""

from __future__ import annotations

from contextlib import closing, suppress

import click

from ctxfold.core.errors import invalid
from ctxfold.inspector.server import InspectorServer
from ctxfold.inspector.site import Site
from ctxfold.proxy.location import default_store
from ctxfold.store import open_database


@click.command("ui")
@click.argument("store", required=False)
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="By default, a free one.")
def command(store: str | None, port: int) -> None:
    """Show what was saved, what the model saw, and what it had to recall.

    STORE is a SQLite file or a postgresql:// URL; by default, the store of `ctxfold wrap`.
    """
    if store is None and not default_store().exists():
        raise invalid(
            f"There is no store at {default_store()} yet. Run an agent with `ctxfold wrap`, "
            "or name a store: ctxfold ui agent.db"
        )
    with (
        closing(
            open_database(default_store() if store is None else store, create=False)
        ) as database,
        InspectorServer(Site(database), port) as server,
        suppress(KeyboardInterrupt),
    ):
        click.echo(server.url)
        click.echo("Whoever has this address can read the store. Ctrl-C stops.", err=True)
        server.serve_forever()
