import random

import pytest

from ctxfold.policies.cues import TROUBLE, VERDICT

LINES = [
    *("TypeError: bad operand", "3 FAILED", "0 errors", "no failures", "Permission Denied"),
    *("E   assert 1 == 2", "src/a.go:12:3: undefined: x", "✘ lint", "构建失败", "İİİ timed out"),
    *('{"status": "done"}', "exit_code=0", "12 rows", "2 files changed", "ok  pkg", "PASS"),
    *("", "plain words", "self.error_count += 1", "look at 10:30", "error: error, error"),
]


@pytest.mark.parametrize("cue", [TROUBLE, VERDICT], ids=["trouble", "verdict"])
def test_hints_find_the_same_lines_as_the_pattern_alone(cue):
    lines = random.Random(1).choices(LINES, k=300)
    matching = [row for row, line in enumerate(lines) if cue.pattern.search(line)]
    assert 0 < len(matching) < len(lines)
    assert sorted(cue.rows(lines)) == matching
