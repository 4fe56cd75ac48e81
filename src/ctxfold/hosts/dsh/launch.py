"""Starts the real dsh in a home of its own, for the demo, the doctor, benchmarks and tests."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctxfold.core.errors import invalid
from ctxfold.core.items import Json

if TYPE_CHECKING:
    from deepseek_harness import DeepSeekHarness

PLUGIN_ID = "ctxfold"
SHIM = Path(__file__).with_name("shim.mjs")
NO_NATIVE_COMPACTION = {"id": "compaction-basic", "disabled": True}
_OFFLINE = [
    {"id": "tool-web", "disabled": True},
    {"id": "session-log-deepseek", "disabled": True},
    {"id": "session-title-llm", "disabled": True},
]


def plugin_entry(config: Json) -> Json:
    return {"id": PLUGIN_ID, "name": str(SHIM), "config": {"python": sys.executable, **config}}


def plugin_patches(config: Json) -> list[Json]:
    """Return the patch entries that load the plugin. `summary` and `reset` replace the host's."""
    replaces = config.get("strategy") in ("summary", "reset")
    return [{"insert": [plugin_entry(config)]}, *([NO_NATIVE_COMPACTION] if replaces else [])]


def dsh_command() -> list[str]:
    """Return the command line of the host that the `dsh` extra brings."""
    try:
        from deepseek_harness_runtime import resolve_bundled_launch_args
    except ImportError:
        raise invalid(
            'dsh is not installed. In ctxfold\'s folder, run: pip install ".[dsh]"'
        ) from None
    return list(resolve_bundled_launch_args())


def write_patches(
    home: Path, plugin: Json | None, window: int | None = None, patches: Sequence[Json] = ()
) -> Path:
    entries = [*_OFFLINE, *(plugin_patches(plugin) if plugin is not None else ()), *patches]
    if window:
        sizes = {"defaultContextWindow": window, "maxTokens": window // 16, "models": []}
        entries.append({"id": "llm-deepseek", "config": sizes})
    home.mkdir(parents=True, exist_ok=True)
    path = home / "launch.patch.yml"
    path.write_text(json.dumps(entries, ensure_ascii=False), "utf-8")
    return path


def isolated_environment(home: Path, base_url: str, api_key: str = "not-a-key") -> dict[str, str]:
    """The agent may do anything in its folder, so use this for scratch folders only."""
    return {
        "DSH_HOME": str(home),
        "DSH_TELEMETRY_DISABLED": "1",
        "DSH_PERMISSION_MODE": "danger-full-access",
        "DEEPSEEK_BASE_URL": base_url,
        "DEEPSEEK_API_KEY": api_key,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


def isolated(
    home: Path,
    workspace: Path,
    base_url: str,
    *,
    plugin: Json | None,
    window: int | None = None,
    patches: Sequence[Json] = (),
    api_key: str = "not-a-key",
    **options: Any,
) -> DeepSeekHarness:
    """Return a host, not yet started. `plugin` is ctxfold's config, or None to leave it out."""
    dsh_command()
    from deepseek_harness import DeepSeekHarness

    workspace.mkdir(parents=True, exist_ok=True)
    return DeepSeekHarness(
        dsh_home=str(home),
        cwd=str(workspace),
        patches=(str(write_patches(home, plugin, window, patches)),),
        env=isolated_environment(home, base_url, api_key),
        initialize_timeout_seconds=120,
        shutdown_timeout_seconds=20,
        **options,
    )
