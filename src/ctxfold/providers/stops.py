"""Tells how a reply ended, from any provider's stop reason."""

from __future__ import annotations

from ctxfold.providers.known import all_providers


def ended_naturally(reason: object) -> bool:
    """Tell whether the model finished its text. A reply with no stop reason is taken to have."""
    word = _word(reason)
    return reason is None or any(word in provider.natural_ends for provider in all_providers())


def was_cut_off(reason: object) -> bool:
    """Tell whether the reply stopped at its output limit."""
    word = _word(reason)
    return any(word in provider.cut_offs for provider in all_providers())


def _word(reason: object) -> str:
    # google-genai gives an enum member, whose text is "FinishReason.STOP".
    return str(reason).rpartition(".")[2].lower()
