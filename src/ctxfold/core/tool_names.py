"""The names under which the model is offered our tools. Our text must use the same names."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict

from ctxfold.core.errors import invalid
from ctxfold.core.items import Item
from ctxfold.core.settings import Tools

_READ_THE_HISTORY = ("dcp_context", "compress", "recall", "search_history", "list_history")


class ToolNames:
    """Each attribute is the offered name of the tool that has the attribute's name by default."""

    def __init__(self, chosen: Tools, offered: Iterable[str]) -> None:
        """`offered` are the default names of the tools that the strategy has."""
        renamed = asdict(chosen)
        prefix = renamed.pop("prefix")
        names: dict[str, str] = {tool: name or prefix + tool for tool, name in renamed.items()}
        self._names = names
        if len(set(names.values())) < len(names):
            raise invalid("The settings under tools give two tools the same name.")
        self.recall, self.search_history = names["recall"], names["search_history"]
        self.compress, self.dcp_context = names["compress"], names["dcp_context"]
        self.notes, self.list_history = names["notes"], names["list_history"]
        self._defaults = {names[tool]: tool for tool in offered}
        self._readers = {n for n, tool in self._defaults.items() if tool in _READ_THE_HISTORY}

    def __getitem__(self, default: str) -> str:
        return self._names[default]

    def default(self, name: str) -> str | None:
        """Return the default name of our tool that is offered as `name`; None if it is not ours."""
        return self._defaults.get(name)

    def is_own_exchange(self, item: Item) -> bool:
        """Tell whether a message only calls our tools for the history, or answers such a call."""
        if item.answers:
            return item.answers.name in self._readers
        return bool(item.calls) and self._readers.issuperset([call.name for call in item.calls])


DEFAULT_NAMES = ToolNames(Tools(), _READ_THE_HISTORY)
