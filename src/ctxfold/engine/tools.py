"""Runs the model's tools. Every outcome is text for the model, a refusal included."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ctxfold.core import limits
from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.errors import Refused
from ctxfold.core.items import Json
from ctxfold.core.protection import Protection
from ctxfold.core.quoting import MARK
from ctxfold.core.refs import parse_span
from ctxfold.core.settings import Settings, Strategy
from ctxfold.engine import listing, notebook, prompts, recall, search
from ctxfold.engine.compress import Compressor
from ctxfold.engine.transitions import request_window, trigger, window_id
from ctxfold.policies.fit import free_room
from ctxfold.policies.ranges import Ranges


def offered(strategy: Strategy, settings: Settings) -> tuple[prompts.Tool, ...]:
    rules, lookups = settings.compress, (prompts.RECALL, prompts.SEARCH_HISTORY)
    if strategy == "reset":
        window = (prompts.NEW_CONTEXT, prompts.CONTEXT_LEFT)
        return (prompts.NOTES, prompts.LIST_HISTORY, *lookups, *window)
    if strategy in ("summary", "off"):
        return ()
    compress = prompts.compress_tool(rules.max_ranges_per_call, rules.mode == "message")
    return (prompts.DCP_CONTEXT, compress, *lookups) if rules.enabled else lookups


@dataclass(frozen=True, slots=True)
class ToolRun:
    """One call of one tool. Each method is the tool of its name."""

    draft: Draft
    conditions: Conditions
    settings: Settings
    protection: Protection
    compressor: Compressor
    alone: bool | None

    def __call__(self, name: str, arguments: object) -> str:
        tool: Callable[[Json], str] = getattr(self, name)
        try:
            return tool(_decoded(arguments))
        except Refused as refusal:
            advice = f" {self._ranges().advice()}" if name == "compress" else ""
            return f"Refused: {str(refusal).removesuffix('.')}.{advice}"

    def dcp_context(self, arguments: Json) -> str:
        excerpt = self.settings.references.excerpt_chars
        return listing.context_table(self.draft.surface, self.conditions, self._ranges(), excerpt)

    def compress(self, arguments: Json) -> str:
        return self.compressor.run(self.draft, self.conditions, arguments, self.alone)

    def recall(self, arguments: Json) -> str:
        names = self.draft.surface.names
        if "ref" not in arguments:
            raise Refused(
                f"{names.recall} takes a ref such as m0007; to look for words, use "
                + names.search_history
            )
        surface, ref = self.draft.surface, _text(arguments, "ref").strip()
        whole, offset = recall.recall(surface, ref), _count(arguments, "offset")
        # A page must fit beside the user's messages, or one of the two would have to be cut.
        conditions = self.conditions._replace(
            room=min(self.conditions.room, 2 * free_room(surface, self.conditions))
        )
        again, length = f"{names.recall} {ref}", _count(arguments, "length")
        text = recall.page(whole, offset, conditions, again, length)
        items = recall.originals(surface, ref)
        if len(items) == 1 and text == whole[offset:]:  # the last page
            remark = recall.about_media(surface, items[0], conditions)
            # Some providers refuse an empty result.
            return "\n".join(filter(None, (text, remark))) or f"{MARK} {ref} has no more text]"
        return text

    def search_history(self, arguments: Json) -> str:
        return self._hits(search.documents(self.draft.surface), _text(arguments, "query"))

    def list_history(self, arguments: Json) -> str:
        if not (span := parse_span(_text(arguments, "start", "m1") or "m1")):
            raise Refused("start must be a ref such as m0007")
        excerpt = self.settings.references.excerpt_chars
        return listing.history_table(self.draft.surface, self.conditions, max(span[0], 1), excerpt)

    def notes(self, arguments: Json) -> str:
        surface, action = self.draft.surface, _text(arguments, "action")
        path = _text(arguments, "path", "").strip() or notebook.DEFAULT_PATH
        if action in ("write", "append"):
            text = _text(arguments, "text")
            return notebook.write(self.draft, path, text, append=action == "append")
        if action == "search":
            notes = [(name, "note", text) for name, text in notebook.files(surface).items()]
            return self._hits(notes, _text(arguments, "text"))
        if action == "read":
            text = notebook.read(surface, path)
        elif action == "list":
            text = "\n".join(notebook.listing(surface)) or notebook.hint(surface)
        else:
            raise Refused("action must be write, append, read, list or search")
        return recall.page(text, _count(arguments, "offset"), self.conditions, f"{action} again")

    def new_context(self, arguments: Json) -> str:
        request_window(self.draft)
        return "The context will be cleared before your next step."

    def context_left(self, arguments: Json) -> str:
        surface = self.draft.surface
        left = max(trigger(self.conditions, self.settings) - surface.tokens, 0)
        return f"About {left} tokens are left in window {window_id(surface)}."

    def _ranges(self) -> Ranges:
        return Ranges(self.draft.surface, self.conditions, self.settings.compress, self.protection)

    def _hits(self, documents: list[search.Document], query: str) -> str:
        return search.answer(documents, query, lambda t: recall.fits_a_page(t, self.conditions))


def _decoded(arguments: object) -> Json:
    if isinstance(arguments, str):
        if len(arguments) > limits.TOOL_ARGUMENT_CHARS:
            raise Refused(f"the arguments are longer than {limits.TOOL_ARGUMENT_CHARS} characters")
        try:
            arguments = json.loads(arguments.strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise Refused(f"the arguments are not valid JSON ({error})") from None
    if not isinstance(arguments, Mapping | None):
        raise Refused("the arguments must be a JSON object")
    return dict(arguments or {})


def _text(arguments: Json, name: str, default: str | None = None) -> str:
    value = default if arguments.get(name) is None else arguments[name]
    if not isinstance(value, str):
        raise Refused(f"{name} must be given, as text")
    return value


def _count(arguments: Json, name: str) -> int:
    value = str(arguments.get(name) or 0).removesuffix(".0")
    if not (value.isascii() and value.isdigit() and len(value) < 12):
        raise Refused(f"{name} must be a whole number from 0 up")
    return int(value)
