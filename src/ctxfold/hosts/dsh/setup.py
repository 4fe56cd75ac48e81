"""The plugin entry's `config`: a few keys of the plugin's own, and otherwise settings."""

from __future__ import annotations

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ctxfold import providers
from ctxfold.core.configuration import choice, read_settings, with_mode, with_project_file
from ctxfold.core.errors import invalid
from ctxfold.core.items import Json
from ctxfold.core.profile import Profile
from ctxfold.core.settings import STRATEGIES, Settings, Strategy
from ctxfold.engine.engine import Engine

_WINDOW_UNTIL_KNOWN = 1_000_000


def dsh_home() -> Path:
    return Path(os.environ.get("DSH_HOME", "").strip() or "~/.dsh").expanduser().absolute()


@dataclass(frozen=True, slots=True)
class PluginSetup:
    strategy: Strategy
    settings: Settings
    model: Json
    """Fields of `Profile` that override what the host and the price table say."""
    home: Path

    def engine_for(self, header: Json) -> Engine:
        settings = self.settings
        if header.get("cwd"):
            settings = with_project_file(settings, Path(header["cwd"]))
        if (
            header.get("origin") == "subagent"
            and not settings.subagents.enable_compression_in_child
        ):
            settings = replace(settings, compress=replace(settings.compress, enabled=False))
        return Engine(self.strategy, settings)

    def profile(self, model: str, window: int | None) -> Profile:
        if model:
            known = providers.cautious(model, self.model.get("window", window))
        else:  # the host names the model when it sends its first request
            known = Profile(window=_WINDOW_UNTIL_KNOWN)
        profile = replace(known, **{"window": window or known.window, **self.model})
        if "cache_write" not in self.model and known.cache_write and known.input:
            # The table's price for writing goes with its price for input, which may be replaced.
            profile = replace(profile, cache_write=known.cache_write * profile.input / known.input)
        return profile


def read_setup(hello: Json) -> PluginSetup:
    config: dict[str, Any] = dict(hello.get("config") or {})
    config.pop("python", None)
    timeout = config.pop("timeout_seconds", 1)
    if type(timeout) not in (int, float) or not 0 < timeout <= 3_600:
        raise invalid(f"timeout_seconds must be between 0 and 3600, not {timeout!r}.")
    strategy = choice("strategy", config.pop("strategy", "auto"), STRATEGIES)
    model = config.pop("model", {})
    if not isinstance(model, dict):
        raise invalid("model must be a mapping such as {window: 128000, input: 0.5}.")
    for key in model:
        choice("A key of model", key, tuple(field.name for field in fields(Profile)))
    home = Path(hello["home"]) if hello.get("home") else dsh_home()
    settings = with_mode(read_settings(config))
    if settings.shadow and settings.enabled:
        raise invalid(
            "shadow mode cannot run inside dsh, where an edit exists only once it is in the log. "
            "To see what ctxfold would have saved, run `ctxfold replay` on dsh's logs."
        )
    setup = PluginSetup(strategy, settings, model, home)
    setup.profile("", None)  # this checks the values under `model`
    return setup
