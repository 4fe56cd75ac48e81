"""Renamed tools run under their new names, and none of our text uses the old ones."""

import json
import re

import pytest
from support.contexts import open_context
from support.dialects import reading_session

from ctxfold import ContextError

OLD_NAMES = re.compile(r"(?<!\w)(recall|search_history|dcp_context|list_history)\b")


@pytest.mark.parametrize("strategy", ["auto", "reset"])
def test_notes_guidance_and_schemas_follow_the_names(strategy):
    names = {"prefix": "ctx_", "recall": "fetch_hidden"}
    context = open_context(window=4_000, strategy=strategy, config={"tools": names})
    history = reading_session()

    request = context.prepare(history)

    ours = json.dumps([context.guidance, context.tools, [c.text for c in request.changes]])
    assert request.changes and "fetch_hidden" in ours and "ctx_search_history" in ours
    assert OLD_NAMES.findall(ours) == []
    assert context.run_tool("fetch_hidden", {"ref": "m0001"}) == context.recall("m0001")
    assert "ctx_search_history" in context.run_tool("fetch_hidden", {"ref": "m9999"})
    assert "recall" not in context.tool_names


@pytest.mark.parametrize(
    ("names", "cause"), [({"recall": "compress"}, "same name"), ({"prefix": "a b"}, "letters")]
)
def test_names_that_cannot_work_are_refused(names, cause):
    with pytest.raises(ContextError, match=cause):
        open_context(config={"tools": names})
