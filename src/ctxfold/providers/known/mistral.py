"""Mistral's models."""

from __future__ import annotations

from dataclasses import replace

from ctxfold.core.profile import Profile
from ctxfold.providers.description import IMAGES, ROLES, TOKENS, Provider


def _mistral(profile: Profile) -> Profile:
    # Their chat templates raise an error on two user messages in a row.
    return replace(profile, alternates_roles=True, system_messages="first_only")


PROVIDER = Provider(
    name="mistral",
    prefixes=("mistral", "mistralai", "codestral"),
    price_list="mistral",
    makes="(open-|labs-)?((mi|code|dev|magi|mini)s|mix|pix)tral",
    windows={"mistral-(large|medium)-latest": 128_000},
    model_rules=_mistral,
    natural_ends=("stop",),
    cut_offs=("length", "model_length"),
    refusals={
        TOKENS: ("prompt contains {prompt} tokens", "too large for model with {window} maximum"),
        IMAGES: ("number of images exceeds the maximum allowed of {limit}",),
        ROLES: ("unexpected role .{1,2}user.{1,2} after role",),
    },
)
