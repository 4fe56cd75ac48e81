"""Figures that can be recomputed from a surface. All token counts here are estimates."""

from __future__ import annotations

from ctxfold.core.items import Json
from ctxfold.core.surface import Surface
from ctxfold.engine.transitions import window_id
from ctxfold.policies.blocks import block_states


def surface_stats(surface: Surface, own_overhead: int) -> Json:
    """`own_overhead` is what our schemas and guidance add to each request."""
    saved = {cause: tokens for cause, tokens in surface.saved.items() if cause != "host"}
    # The calls of our tools exist only because of us, so hiding them saves nothing.
    exchanges = [item for item in surface.transcript if surface.names.is_own_exchange(item)]
    overhead = own_overhead + sum(item.tokens for item in exchanges)
    return {
        "messages": len(surface.transcript),
        "steps": surface.steps,
        "window": window_id(surface),
        "tokens": {
            "history": surface.plain_tokens,
            "visible": surface.tokens,
            "saved_by_cause": saved,
            "own_overhead": overhead,
            "net_saved": sum(saved.values()) - overhead,
            "saved_by_host": surface.saved.get("host", 0),
        },
        "blocks": block_states(surface),
        "recalls": sum(
            bool(i.answers and i.answers.name == surface.names.recall) for i in exchanges
        ),
    }


def describe_stats(stats: Json) -> str:
    tokens = stats["tokens"]
    causes = ", ".join(f"{cause} {size}" for cause, size in tokens["saved_by_cause"].items())
    return (
        f"{stats['messages']} messages in {stats['steps']} steps, {len(stats['blocks'])} blocks, "
        f"{stats['recalls']} recalls.\n"
        f"Estimated tokens: history {tokens['history']}, visible {tokens['visible']}.\n"
        f"Estimated saving per request: {tokens['net_saved']}, net of our own overhead of "
        f"{tokens['own_overhead']} ({causes or 'nothing hidden yet'}).\n"
        f"The host's own compaction, not counted above: {tokens['saved_by_host']}."
    )
