import pytest

from ctxfold.core.draft import Draft
from ctxfold.core.edits import Append, Mask, Note, Replace, Restore
from ctxfold.core.items import Call, Item
from ctxfold.core.surface import Surface
from ctxfold.core.validation import PlanRejected

NOTE = Note("n9", "fold", "text")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (Replace("m0002", "m0009", NOTE, "cost"), "not visible"),
        (Replace("n1", "m0001", NOTE, "cost"), "comes before"),
        (Replace("m0002", "n1", NOTE, "cost"), "unknown version"),
        (Append(Note("n1", "nudge", "text"), "window"), "is taken"),
        (Mask("m0002", "text", "cost"), "not a tool result"),
        (Restore("m0001", "person"), "not a note"),
    ],
)
def test_a_bad_edit_is_rejected_and_changes_nothing(edit, cause):
    surface = Surface()
    surface.add(Item("user", "Go."))
    surface.add(Item("assistant", "", calls=(Call("c", "read", "{}"),)))
    surface.add(Item("result", "output", call_id="c"))
    surface.apply(Append(Note("n1", "foreign", "text"), "host"))
    draft = Draft(surface)

    with pytest.raises(PlanRejected, match=cause):
        draft.apply(edit)

    assert (draft.surface.units, draft.plan) == (surface.units, [])
