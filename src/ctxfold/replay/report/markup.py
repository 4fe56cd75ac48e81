"""Builds markup as a tree, so that every string is escaped when it is written."""

from __future__ import annotations

from xml.etree.ElementTree import Element


def element(name: str, /, *children: Element | str, **attributes: object) -> Element:
    """Return `<tag class=...>` for the name `tag.class`. In attributes, `_` stands for `-`."""
    tag, *classes = name.split(".")
    node = Element(tag, {key.replace("_", "-"): str(value) for key, value in attributes.items()})
    if classes:
        node.set("class", " ".join(classes))
    for child in children:
        if isinstance(child, Element):
            node.append(child)
        elif len(node):
            node[-1].tail = (node[-1].tail or "") + child
        else:
            node.text = (node.text or "") + child
    return node
