"""Builds a model's profile from its name: listed prices, then its maker's and its host's rules."""

from __future__ import annotations

import logging
import re
from functools import lru_cache

from ctxfold.core.errors import invalid
from ctxfold.core.profile import Profile
from ctxfold.providers import price_table
from ctxfold.providers.known import local
from ctxfold.providers.names import parse

_CAUTIOUS_WINDOW = 128_000
"""Nearly every hosted model that can call tools has at least this."""
_HOW_TO_GIVE = (
    "Pass them, in tokens and dollars per million tokens: model=ctxfold.Profile(window=128_000, "
    "input=1.0, cache_read=0.1, cache_write=1.0, output=4.0)."
)


def resolve(model: str | Profile) -> Profile:
    """Return the profile that a caller named or gave.

    A name that tells who makes or serves the model is enough for a cautious profile. Any other
    unknown name is an error.
    """
    if isinstance(model, Profile):
        return model
    if isinstance(model, str) and _best_profile(model, None)[0].provider:
        return cautious(model)
    raise invalid(f"The window and prices of the model {model!r} are not known. {_HOW_TO_GIVE}")


def look_up(name: str) -> Profile | None:
    """Return a model's profile, if both its window and its prices are known."""
    profile, known = _best_profile(name, None)
    return profile if known else None


@lru_cache(maxsize=256)
def cautious(name: str, window: int | None = None) -> Profile:
    """Return a profile for any name, with what the name tells and safe guesses for the rest.

    `window` is the host's own figure, for a model that is not known. If the window has to be
    guessed, one warning is logged for the name.
    """
    if known := look_up(name):
        return known
    profile, _ = _best_profile(name, window)
    if not window:
        logging.getLogger("ctxfold").warning(
            "The window and prices of the model %r are not known, so ctxfold assumes %s tokens. %s",
            *(name, f"{profile.window:,}", _HOW_TO_GIVE),
        )
    return profile


@lru_cache(maxsize=256)
def _best_profile(name: str, given_window: int | None) -> tuple[Profile, bool]:
    """Return a profile, and whether it needed no guess."""
    model, maker, host, listed = parse(name)
    plain = re.sub(r"\[\w+]$", "", model)
    is_local = host is local.PROVIDER
    own = None if is_local else price_table.find(plain, maker.price_list if maker else None)
    hosted = price_table.find(listed, host.price_list) if host and host.price_list else None
    if host and not hosted and re.search(local.OPEN_WEIGHTS, plain):
        own = None  # each host chooses the window of a model that anyone can serve
    listing = hosted or own
    windows = maker.windows.items() if maker and not is_local else ()
    usual = next((size for pattern, size in windows if re.match(pattern, model)), None)
    stated = (hosted and hosted.window) or (own and own.window)
    window = (usual if model != plain else stated) or stated or usual
    server = host or maker
    profile = Profile(
        window=given_window or window or (local.WINDOW if is_local else _CAUTIOUS_WINDOW),
        name=own.model if own else plain,
        provider=server.name if server else own.price_list if own else "",
        **(listing.prices if listing else {}),
    )
    if maker and not is_local:
        profile = maker.model_rules(profile)
    return host.host_rules(profile) if host else profile, bool(listing and window)
