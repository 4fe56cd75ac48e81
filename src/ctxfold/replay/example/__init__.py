"""A made-up coding session, generated from a seed. It shows the report; it is not evidence."""

from ctxfold.replay.example.session import example_run

__all__ = ["example_run"]
