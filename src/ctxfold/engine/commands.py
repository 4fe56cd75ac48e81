"""The `/dcp` commands. Their output is for a person, and is never shown to the model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from ctxfold.core.conditions import Conditions
from ctxfold.core.draft import Draft
from ctxfold.core.edits import Remember
from ctxfold.core.errors import Refused
from ctxfold.core.quoting import heading, one_line, quote
from ctxfold.core.refs import span_ref
from ctxfold.core.surface import Surface
from ctxfold.engine import recall, restoring
from ctxfold.engine.engine import MANUAL, Engine
from ctxfold.engine.listing import context_table
from ctxfold.engine.stats import describe_stats
from ctxfold.engine.transitions import request_window
from ctxfold.policies.blocks import block_states
from ctxfold.policies.ranges import Ranges

HELP = """\
/dcp context                    what is in the context, and what could be compressed
/dcp stats                      what has been saved and billed
/dcp manual [on|off|status]     in manual mode the model is not nudged to compress
/dcp sweep [all|last=N]         hide duplicate results now; no model is called
/dcp compress [focus]           ask the model to compress (also /dcp-compress)
/dcp window                     summarise, reset or fold at the next step, as if full
/dcp show REF [--raw]           a block's summary, or with --raw the messages behind it
/dcp decompress REF [--into-context]   show the messages, or put them back for the model
/dcp recompress REF             undo that
A REF is a block (b2), a message (m0007) or a range (m0007-m0019). Protocol version 1."""
_MOST_SHOWN = 200_000


@dataclass(slots=True)
class Commands:
    """Runs one command line. Edits go to `draft`; the host commits them before it answers."""

    engine: Engine
    surface: Surface
    conditions: Conditions
    restores_exactly: bool
    draft: Draft = field(init=False)
    prompt: str = ""
    """What the host should send to the model as a new turn."""

    def __post_init__(self) -> None:
        self.draft = Draft(self.surface)

    def run(self, line: str) -> str:
        """Return the command's output. Raises `Refused` with the cause."""
        name, *words = line.split() or ["help"]
        handlers: dict[str, Callable[[list[str]], str]] = {
            "help": lambda words: HELP,
            "context": self._context,
            "stats": lambda words: describe_stats(self.engine.stats(self.surface)),
            "manual": self._manual,
            "sweep": self._sweep,
            "compress": self._compress,
            "window": self._window,
            "show": self._show,
            "decompress": self._decompress,
            "recompress": self._recompress,
        }
        if name not in handlers:
            raise Refused(f"There is no command {one_line(name, 40)!r}.\n{HELP}")
        return handlers[name](words)

    def _context(self, words: list[str]) -> str:
        engine, surface = self.engine, self.surface
        ranges = Ranges(surface, self.conditions, engine.settings.compress, engine.protection)
        table = context_table(
            surface, self.conditions, ranges, engine.settings.references.excerpt_chars
        )
        states = block_states(surface)
        blocks = [f"{ref} {state}" for ref, state in list(states.items())[-20:]]
        sizes: Counter[str] = Counter()
        for unit in surface.units:
            for item in unit.items if unit.tokens else ():
                sizes[item.role] += item.tokens
        parts = ", ".join(f"{role} {tokens}" for role, tokens in sizes.most_common())
        return "\n".join(
            [
                f"Strategy {engine.strategy}; manual mode {self._manual_state()}.",
                f"Estimated tokens: system prompt and tools {self.conditions.overhead}; {parts}.",
                f"Blocks: {', '.join(blocks) or 'none'}.",
                table,
            ]
        )

    def _manual_state(self) -> str:
        return "on" if self.engine.is_manual(self.draft.surface) else "off"

    def _manual(self, words: list[str]) -> str:
        if words in (["on"], ["off"]):
            self.draft.apply(Remember(MANUAL, words[0]))
        elif words not in ([], ["status"]):
            raise Refused("Usage: /dcp manual [on|off|status]")
        return f"Manual mode is {self._manual_state()}."

    def _sweep(self, words: list[str]) -> str:
        scope = " ".join(words) or "all"
        count = scope.removeprefix("last=")
        if scope != "all" and not (count.isascii() and count.isdigit() and len(count) < 10):
            raise Refused("Usage: /dcp sweep [all|last=N], where N counts steps")
        self.draft = self.engine.sweep(
            self.surface, self.conditions, None if scope == "all" else int(count)
        )
        saved = self.surface.tokens - self.draft.surface.tokens
        hidden = sum(change.cause in ("duplicate", "error") for change in self.draft.changes)
        return f"Swept {hidden} results, about {saved} tokens." if hidden else "Nothing to sweep."

    def _compress(self, words: list[str]) -> str:
        engine = self.engine
        if engine.names.compress not in engine.tool_names:
            raise Refused(f"The model has no compress tool here (strategy {engine.strategy}).")
        ranges = Ranges(self.surface, self.conditions, engine.settings.compress, engine.protection)
        if not ranges.largest():
            raise Refused(ranges.advice())
        self.prompt = heading(
            f"the user ran /dcp compress. Summarise finished work with {engine.names.compress}, "
            f"then stop. {ranges.advice()}"
        )
        if words:
            self.prompt += f"\nThe user's focus: {' '.join(words)}"
        return "The model has been asked to compress."

    def _window(self, words: list[str]) -> str:
        if self.engine.strategy in ("off", "dcp"):
            raise Refused(f"The strategy {self.engine.strategy} never starts a new window.")
        request_window(self.draft)
        return "A new window starts at the next step."

    def _show(self, words: list[str]) -> str:
        ref, raw = _ref_and_flag(words, "--raw", "show")
        unit = self.surface.notes.get(ref)
        if raw or not (unit and unit.note):
            text = quote(recall.originals(self.surface, ref))
            rest = len(text) - _MOST_SHOWN
            more = f"\n… {rest} more characters; show a shorter range." if rest > 0 else ""
            return text[:_MOST_SHOWN] + more
        state = block_states(self.surface).get(ref, unit.note.kind)
        inner = [u.ref for u in unit.covers if u.note and u.note.kind == "block"]
        before = sum(covered.tokens for covered in unit.covers)
        consumed = f" It consumed {' '.join(inner)}." if inner else ""
        return (
            f"{ref} ({state}) stands for {span_ref(unit.number, unit.last)}: about {before} tokens "
            f"became {unit.tokens}.{consumed}\n{unit.note.text}"
        )

    def _decompress(self, words: list[str]) -> str:
        ref, into_context = _ref_and_flag(words, "--into-context", "decompress")
        if not into_context:
            shown = self._show([ref, "--raw"])
            return f"{shown}\nThe model's context is unchanged; --into-context would change it."
        if self.restores_exactly:
            restoring.restore(self.draft, ref)
        elif restoring.expand(self.draft, self.conditions, ref):
            return f"{ref} is back as a quoted transcript in one message, not as the originals."
        return f"{ref} is back exactly as it was."

    def _recompress(self, words: list[str]) -> str:
        if len(words) != 1:
            raise Refused("Usage: /dcp recompress REF")
        block = restoring.recompress(self.draft, self.engine.protection, words[0])
        self.engine.mend(self.draft)
        return (
            f"{words[0]} is a summary again, as {block}." if block else f"{words[0]} is released."
        )


def _ref_and_flag(words: list[str], flag: str, command: str) -> tuple[str, bool]:
    refs = [word for word in words if word != flag]
    if len(refs) != 1:
        raise Refused(f"Usage: /dcp {command} REF [{flag}]")
    return refs[0], flag in words
