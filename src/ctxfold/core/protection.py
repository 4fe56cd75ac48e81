"""Which text must stay, and how firmly.

*Fixed* units cannot be in a compressed range. *Verbatim* text may be, and is then quoted after
the summary. Blocks and the host's own summaries are *atomic*: summarised again whole or not at
all. Folds go around all three.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from ctxfold.core.errors import invalid
from ctxfold.core.items import HARNESS, Call, Item, Unit
from ctxfold.core.quoting import fence, quote, speaker, without_middle
from ctxfold.core.settings import Settings
from ctxfold.core.surface import Surface

PINNED = "pinned:"
"""Starts the memory key of each message that a person restored."""
RELEASED = "released:"
"""The same for each long protected message that had to give way when the window was full."""
ENDS_TOKENS = 160
"""What stays of a released message: its two ends, where a request about a paste usually is."""
_LONGEST_CAPTION = 200
_CAPTION_REACH = 40
_PLAN_TOOLS = frozenset({"todowrite", "writetodos", "updateplan", "updatetodolist", "exitplanmode"})
_QUESTION_TOOLS = re.compile(
    r"ask(?:the)?(?:user|human|followup|clarif)\w*|question|askquestions?|requestuserinput\w*|human"
)
"""Like `_PLAN_TOOLS`, in the spelling of `_plain_name`."""
_USER_STOPPED_CALL = ("The user doesn't want to proceed with this tool use.", "the user said:")
"""How Claude Code passes on what the user typed in refusing a call."""
_SKILL_HEADER = re.compile(r"---\r?\n[\s\d→|:]*name:")
_HEADER_CHARACTERS = 600
_FOLDABLE_NOTES = frozenset({"fold", "stub", "receipt", "purge", "nudge", "reminder"})
_TAG = re.compile(r"<(/?)protect>", re.IGNORECASE)
_PATH_SEPARATORS = re.compile(r"""[\s"'=;|<>]+""")
_LONGEST_PATH = 1_024


def protected_spans(text: str) -> list[str]:
    """Return what stands inside `<protect>` tags. An unclosed tag runs to the end."""
    spans, depth, start = [], 0, 0
    for tag in _TAG.finditer(text):
        if not tag[1]:
            start = start if depth else tag.end()
            depth += 1
        elif depth:
            depth -= 1
            if not depth:
                spans.append(text[start : tag.start()])
    if depth:
        spans.append(text[start:])
    return [span for span in spans if span.strip()]


def is_plan(call: Call) -> bool:
    """Tell whether a call writes a whole plan or to-do list, which the next one replaces."""
    return _plain_name(call.name) in _PLAN_TOOLS


def is_users_answer(item: Item) -> bool:
    """Tell whether a tool's result holds words that the user typed."""
    if not item.answers:
        return False
    opening, lead = _USER_STOPPED_CALL
    if item.failed and item.text.startswith(opening) and lead in item.text:
        return True
    return bool(_QUESTION_TOOLS.fullmatch(_plain_name(item.answers.name)))


@lru_cache(maxsize=1_024)
def _plain_name(tool: str) -> str:
    """Spell `TodoWrite`, `todo_write` and `mcp__tasks__todo-write` alike."""
    return re.sub(r"[^a-z]", "", re.split(r"__|[./:]", tool)[-1].lower())


def is_tool_screenshot(surface: Surface, item: Item) -> bool:
    """Tell whether a user's message is really a tool's output.

    Some APIs take no images in results, so agents send them in a message of their own just after.
    Its text, if any, counts as the user's words unless the agent captioned the last one alike.
    """
    item = item.unmasked
    if item.role != "user" or not _follows_result(surface, item):
        return False
    if not item.text.strip():
        return True
    before = surface.transcript[max(item.number - 1 - _CAPTION_REACH, 0) : item.number - 1]
    last = next((other for other in reversed(before) if other.role == "user"), None)
    if not last or len(item.text) > _LONGEST_CAPTION or not _follows_result(surface, last):
        return False
    return re.sub(r"\w*\d\w*", "", last.text) == re.sub(r"\w*\d\w*", "", item.text)


def _follows_result(surface: Surface, item: Item) -> bool:
    """Tell whether a message holds images, and only such messages part it from a result."""
    for index in range(item.number - 1, max(item.number - _CAPTION_REACH, -1), -1):
        other = surface.transcript[index]
        if other.role == "result":
            return True
        if other.role != "user" or {media.kind for media in other.media} != {"image"}:
            break
    return False


def current_request(surface: Surface) -> int:
    """Return the number of the user's newest message, or 0."""
    for index in range(surface.latest.get("user", 0) - 1, -1, -1):
        item = surface.transcript[index]
        if item.role == "user" and not is_tool_screenshot(surface, item):
            return item.number
    return 0


def is_current_request(surface: Surface, item: Item) -> bool:
    if item.role != "user" or is_tool_screenshot(surface, item):
        return False
    return item.number == current_request(surface)


def task_number(surface: Surface) -> int:
    """Return the number of the user's first message, or 0."""
    return next((item.number for item in surface.transcript if item.role == "user"), 0)


class Protection:
    def __init__(self, settings: Settings) -> None:
        self._rules = settings.compress
        patterns = settings.protected_file_patterns
        self._names_protected_file = _file_matcher(patterns) if patterns else None

    def is_verbatim(self, surface: Surface, item: Item) -> bool:
        """Tell whether the whole of a message must survive any summary."""
        if item.role == "system":
            return True
        if self.is_released(surface, item):
            return False
        if item.role == "user":
            return self._rules.protect_user_messages and not is_tool_screenshot(surface, item)
        if item.role == "host":
            return item.source in self._rules.protected_sources
        if not (call := item.answers):
            return False
        if item.source == HARNESS or (self._rules.protect_user_messages and is_users_answer(item)):
            return True
        protected = self._rules.protected_tools
        if call.name in protected or _serves_as(item, call) in protected:
            return not is_plan(call) or item.number == surface.latest.get(f"tool:{call.name}")
        return bool(self._names_protected_file and self._names_protected_file(call))

    def is_pinned(self, surface: Surface, item: Item) -> bool:
        return bool(surface.memory) and f"{PINNED}{item.number}" in surface.memory

    def is_released(self, surface: Surface, item: Item) -> bool:
        return bool(surface.memory) and f"{RELEASED}{item.number}" in surface.memory

    def may_mask(self, surface: Surface, item: Item) -> bool:
        return item.maskable and not (
            self.is_verbatim(surface, item) or self.is_pinned(surface, item)
        )

    def may_fold(self, surface: Surface, unit: Unit) -> bool:
        """Tell whether code alone may put a note in this unit's place."""
        if unit.note:
            return unit.note.kind in _FOLDABLE_NOTES and not unit.note.part_of
        return all(
            not self.is_verbatim(surface, item) and not self.is_pinned(surface, item)
            if item.role in ("assistant", "result") or is_tool_screenshot(surface, item)
            else _is_obsolete(surface, item)
            for item in unit.items
        )

    def why_fixed(self, surface: Surface, unit: Unit) -> str:
        """Say why no summary may cover this unit, or return "" if one may."""
        if unit.note:
            reasons = {"foreign": "of an unknown version", "expansion": "restored by a person"}
            if not self._rules.summarize_native_checkpoints:
                reasons["native"] = "the host's own summary"
            return reasons.get(unit.note.kind, "")
        for item in unit.items:
            if item.role == "system":
                return "a standing instruction"
            if is_current_request(surface, item):
                return "the user's current request"
            if item.superseded_by_next and not _is_obsolete(surface, item):
                return "the host's current state"
            if self.is_pinned(surface, item):
                return "restored by a person"
            if (item.media or item.opaque_tokens) and self.is_verbatim(surface, item):
                return "protected, with parts that cannot be quoted"
        return ""

    def spans(self, item: Item) -> list[str]:
        """Return a message's tagged spans. Tags count only in user and system text."""
        tagged = self._rules.protect_tags and item.role in ("user", "system")
        return protected_spans(item.text) if tagged else []

    def quotations(self, surface: Surface, originals: Iterable[Item]) -> Iterator[str]:
        """Quote whatever among these messages must stay verbatim."""
        for item in originals:
            if not self.is_verbatim(surface, item):
                if self.is_released(surface, item):
                    ends = without_middle(item.text, ENDS_TOKENS, item.ref, surface.names.recall)
                    yield f"{item.ref} {speaker(item)}, shortened:\n{fence(ends)}"
                yield from self.quoted_spans(item)
            elif call := item.answers:
                yield f"call of {call.name}:\n{fence(call.arguments)}\n{quote([item])}"
            else:
                yield quote([item])

    def quoted_spans(self, item: Item) -> list[str]:
        return [f"{item.ref} {speaker(item)}, tagged:\n{fence(s)}" for s in self.spans(item)]


def _serves_as(result: Item, call: Call) -> str:
    """Return the tool's name, or that of the tool whose work this call does."""
    # Codex and deepagents have no tool for skills: they read the file.
    if "SKILL.md" in call.arguments and _SKILL_HEADER.search(result.text, 0, _HEADER_CHARACTERS):
        return "skill"
    # Claude Code fetches a background agent's report with the tool that also fetches shell logs.
    if call.name == "TaskOutput" and "agent</task_type>" in result.text[:_HEADER_CHARACTERS]:
        return "Agent"
    return call.name


def _is_obsolete(surface: Surface, item: Item) -> bool:
    return item.superseded_by_next and surface.latest[f"source:{item.source}"] != item.number


def _file_matcher(patterns: tuple[str, ...]) -> Callable[[Call], bool]:
    """Match every argument that could be a path, since tools name theirs in many ways."""
    from wcmatch import glob  # only needed when there are patterns

    anywhere = ["**/" + p.replace("\\", "/").removeprefix("./").lstrip("/") for p in patterns]
    anywhere = [pattern + "**" if pattern.endswith("/") else pattern for pattern in anywhere]
    try:
        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.FORCEUNIX
        matcher = glob.compile(anywhere, flags=flags)
    except Exception as error:
        raise invalid(f"protected_file_patterns cannot be used: {error}") from error

    @lru_cache(maxsize=4_096)
    def names_protected_file(call: Call) -> bool:
        lines = (text for _, text in call.strings() if len(text) <= _LONGEST_PATH)
        paths = (path for s in lines if "\n" not in s for path in (s, *_PATH_SEPARATORS.split(s)))
        return any(matcher.match(_plain_path(path)) for path in paths if path)

    return names_protected_file


def _plain_path(path: str) -> str:
    parts = path.replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", ".", ".."))
