"""What the tests of known faults share."""

import pytest
from support.dialects import DIALECTS, rows

ANTHROPIC = DIALECTS["anthropic"]
summarising = pytest.mark.parametrize("strategy", ["auto", "summary"])
cutting = pytest.mark.parametrize("strategy", ["auto", "summary", "reset"])


def exchange(dialect, answer="Nothing unusual.", then="Go on.", task="Read the log."):
    step = dialect.step("c1", "read", {"path": "run.log"}, rows("run", 300))
    return [dialect.user(task), *step, *dialect.reply(answer), dialect.user(then)]
