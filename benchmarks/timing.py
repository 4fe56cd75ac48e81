"""The measure that the benchmarks share."""

import time


def cpu(work, *arguments):
    """Return the milliseconds of CPU time that a call takes."""
    start = time.process_time()
    work(*arguments)
    return (time.process_time() - start) * 1e3
