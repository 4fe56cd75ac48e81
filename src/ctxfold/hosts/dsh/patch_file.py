"""Edits dsh's YAML patch list in place, so that all else in the file stays byte for byte.

The file is parsed only to find positions. It is never written back from the parsed form, which
would lose comments, and its `!!js` expressions are never evaluated.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from ctxfold.core.errors import invalid
from ctxfold.core.items import Json
from ctxfold.hosts.dsh.launch import PLUGIN_ID

_OURS = f"&{PLUGIN_ID} "
"""The anchor on the entry with which ctxfold 0.1.0 switched dsh's own compaction off."""
_EMPTY = "[]"
_LARGEST = 1_000_000


def installed(text: str) -> Json | None:
    """Return our entry's `name`, `config` and `disabled`, if it is there."""
    if not (entry := _entry(text)):
        return None
    return {"name": _scalar(entry, "name"), "config": {}, "disabled": False} | _options(entry)


def overrides(text: str, entry_id: str) -> Json:
    """Return the `config` and `disabled` that the file gives to an entry inserted before."""
    root, found = _root(text), {}
    for item in root.value if root else ():
        if _scalar(item, "id") == entry_id:
            found.update(_options(item))
    return found


def _options(entry: Node) -> Json:
    found: Json = {}
    if config := _child(entry, "config"):
        found["config"] = _plain(config) or {}
    if disabled := _scalar(entry, "disabled"):
        found["disabled"] = disabled.lower() == "true"
    return found


def with_plugin(text: str, entry: Json) -> str:
    """Add our entry, or bring it up to date. Settings that the user has added to it stay."""
    found = _entry(text)
    if found and not (_child(found, "name") and _is_filled_mapping(_child(found, "config"))):
        text, found = without_plugin(text), None
    if not found:
        text = _append(
            text, _block_entry(entry), json.dumps({"insert": [entry]}, ensure_ascii=False)
        )
    text = _set(text, _entry, "name", entry["name"])
    for key, value in entry["config"].items():
        text = _set(text, lambda current: _child(_entry(current), "config"), key, value)
    return without_old_switch(text)


def without_plugin(text: str) -> str:
    text = without_old_switch(text)
    while (entry := _entry(text)) and (root := _root(text)):
        item, siblings = next(pair for pair in _inserts(root) if _holds(pair[1], entry))
        alone = len(siblings.value) == 1 and len(item.value) == 1
        text = _remove(text, root, item) if alone else _remove(text, siblings, entry)
    return text


def _holds(sequence: SequenceNode, entry: Node) -> bool:
    return any(node.start_mark.index == entry.start_mark.index for node in sequence.value)


def others(text: str) -> str:
    """Return every entry but ours in a normal form, to check that an edit has kept them."""
    root = _root(without_plugin(text))
    return "".join(yaml.serialize(item) for item in (root.value if root else ()))


def _root(text: str) -> SequenceNode | None:
    if len(text) > _LARGEST:
        raise invalid(f"it is longer than {_LARGEST} characters")
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise invalid(f"it is not valid YAML: {error}") from None
    if root is None or (isinstance(root, ScalarNode) and not root.value):
        return None
    if not isinstance(root, SequenceNode):
        raise invalid("it must hold a list of patch entries")
    return root


def _child(node: Node | None, key: str) -> Node | None:
    pairs = node.value if isinstance(node, MappingNode) else ()
    return next((value for name, value in pairs if name.value == key), None)


def _scalar(node: Node | None, key: str) -> str | None:
    child = _child(node, key)
    return child.value if isinstance(child, ScalarNode) else None


def _is_filled_mapping(node: Node | None) -> bool:
    return isinstance(node, MappingNode) and bool(node.value)


def _plain(node: Node | None) -> Json | None:
    if not isinstance(node, MappingNode):
        return None
    try:
        value: Json = yaml.SafeLoader("").construct_document(node)
    except yaml.YAMLError:  # an expression that only the host can evaluate
        value = {name.value: _scalar(node, name.value) for name, _ in node.value}
        return {key: value[key] for key in ("python", "strategy") if value.get(key)}
    return value


def _inserts(root: SequenceNode | None) -> list[tuple[Node, SequenceNode]]:
    pairs = ((item, _child(item, "insert")) for item in (root.value if root else ()))
    return [(item, inserted) for item, inserted in pairs if isinstance(inserted, SequenceNode)]


def _entry(text: str) -> Node | None:
    entries = (entry for _, inserted in _inserts(_root(text)) for entry in inserted.value)
    return next((entry for entry in entries if _scalar(entry, "id") == PLUGIN_ID), None)


def without_old_switch(text: str) -> str:
    if _OURS in text and (root := _root(text)):
        for item in root.value:
            if text.startswith(_OURS, item.start_mark.index):
                return _remove(text, root, item)
    return text


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _block_entry(entry: Json) -> list[str]:
    head = ["- insert:", f"    - id: {entry['id']}", f"      name: {_quoted(entry['name'])}"]
    config = [f"        {key}: {_quoted(value)}" for key, value in entry["config"].items()]
    return [*head, "      config:", *config]


def _end(node: Node) -> int:
    """Return where a node's own text ends. A block's end mark runs on to the next token."""
    while not isinstance(node, ScalarNode) and not getattr(node, "flow_style", False):
        last = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
        if last.end_mark.index <= node.start_mark.index:  # an alias, whose marks are its anchor's
            break
        node = last
    end: int = node.end_mark.index
    return end


def _newline(text: str) -> str:
    found = re.search(r"\r\n?|\n", text)
    return found[0] if found else "\n"


def _append(text: str, block: list[str], flow: str) -> str:
    root, newline = _root(text), _newline(text)
    if root and root.value and root.flow_style:
        end = _end(root.value[-1])
        return f"{text[:end]}, {flow}{text[end:]}"
    start, indent = (root.start_mark.index, " " * root.start_mark.column) if root else (0, "")
    if root and text[start - len(indent) : start].strip():
        return f"{text[:start]}[{flow}]{text[root.end_mark.index :]}"  # no block starts after `---`
    lines = (newline + indent).join(block)
    if root and not root.value:
        return text[:start] + lines + text[root.end_mark.index :]
    at = root.end_mark.index if root else len(text)
    if at == len(text) and text and not text.endswith(("\n", "\r")):
        return text + newline + indent + lines
    return text[:at] + indent + lines + newline + text[at:]


def _remove(text: str, sequence: SequenceNode, item: Node) -> str:
    starts = [node.start_mark.index for node in sequence.value]
    index, start, end = starts.index(item.start_mark.index), item.start_mark.index, _end(item)
    if sequence.flow_style:
        if index:
            return text[: _end(sequence.value[index - 1])] + text[end:]
        return text[:start] + text[starts[1] if starts[1:] else end :]
    dash = text.rindex("-", 0, start)
    if len(starts) == 1:
        return text[:dash] + _EMPTY + text[end:]
    breaks = _newline(text)[-1]
    line_start, line_end = text.rfind(breaks, 0, dash) + 1, text.find(breaks, end - 1) + 1
    if line_end:
        return text[:line_start] + text[line_end:]
    return text[:line_start].removesuffix(_newline(text))


def _set(text: str, find: Callable[[str], Node | None], key: str, value: str) -> str:
    mapping = find(text)
    assert isinstance(mapping, MappingNode)
    if old := _child(mapping, key):
        if _scalar(mapping, key) == value:
            return text
        return text[: old.start_mark.index] + _quoted(value) + text[_end(old) :]
    first = mapping.value[0][0].start_mark
    gap = ", " if mapping.flow_style else _newline(text) + " " * first.column
    return f"{text[: first.index]}{key}: {_quoted(value)}{gap}{text[first.index :]}"
