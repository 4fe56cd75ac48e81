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


def _surface(*items):
    surface = Surface()
    surface.extend([Item("user", "Go."), *items])
    return surface


def _starts_work():
    return Item("assistant", "Searching.", opens=("s",))


@pytest.mark.parametrize(
    ("items", "edit", "cause"),
    [
        ([Item("assistant", "", stays=True)], Replace("m0002", "m0002", NOTE, "cost"), "must stay"),
        ([_starts_work()], Replace("m0002", "m0002", NOTE, "cost"), "must stay"),
        ([_starts_work()], Append(NOTE, "window"), "unfinished"),
        (
            [_starts_work(), Item("assistant", "Between."), Item("assistant", "", closes=("s",))],
            Replace("m0003", "m0003", NOTE, "cost"),
            "all of m0002-m0004",
        ),
        (
            [
                Item("assistant", "", calls=(Call("c", "read", "{}", by_program=True),)),
                Item("result", "output", call_id="c"),
            ],
            Mask("m0003", "text", "cost"),
            "can take other text",
        ),
        ([], Mask("m0001", "text", "cost"), "can take other text"),
    ],
)
def test_no_policy_can_hide_what_the_provider_needs(items, edit, cause):
    with pytest.raises(PlanRejected, match=cause):
        Draft(_surface(*items)).apply(edit)


def test_stored_edits_replay_where_two_units_have_become_one():
    replies = [Item("assistant", text, continues=text == "joined") for text in ("a", "joined", "b")]
    surface = _surface(*replies)

    surface.replay(Replace("m0002", "m0002", Note("n1", "fold", "first"), "cost"))
    surface.replay(Replace("m0003", "m0003", Note("n2", "fold", "taken"), "cost"))
    surface.replay(Replace("n2", "m0004", Note("n3", "fold", "rest"), "cost"))

    assert [(unit.ref, unit.number, unit.last) for unit in surface.units[1:]] == [
        ("n1", 2, 3),
        ("n3", 4, 4),
    ]
    assert surface.tokens == surface.size()
