"""Makes many objects at once without the cyclic collector, which would walk them over and over."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY = 20_000


@contextmanager
def in_bulk() -> Iterator[None]:
    """Pause the collector, if it is running. None of the user's callbacks may run inside."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            if gc.get_count()[0] > _MANY:
                gc.collect(1)  # one walk now, in place of one for each young generation
            gc.enable()
