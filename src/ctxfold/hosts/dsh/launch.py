"""Finds dsh, and starts it in a home of its own for the demo, the doctor and benchmarks."""

from __future__ import annotations

import json
import shutil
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
GET_DSH = (
    "ctxfold needs dsh 0.2.1. Run: npm install -g @deepseek-ai/dsh, "
    'or in ctxfold\'s folder: pip install ".[dsh]"'
)
_OFFLINE = [
    {"id": "tool-web", "disabled": True},
    {"id": "session-log-deepseek", "disabled": True},
    {"id": "session-title-llm", "disabled": True},
]


def plugin_entry(config: Json) -> Json:
    return {"id": PLUGIN_ID, "name": str(SHIM), "config": {"python": sys.executable, **config}}


def plugin_patch(config: Json) -> Json:
    return {"insert": [plugin_entry(config)]}


def bundled_dsh() -> list[str] | None:
    """Return the command line of the host that the `dsh` extra brings, if that is installed."""
    try:
        from deepseek_harness_runtime import resolve_bundled_launch_args
    except ImportError:
        return None
    return list(resolve_bundled_launch_args())


def users_dsh(program: str | None = None) -> list[str]:
    """Return the command line of `program`, else of the `dsh` on PATH, else of the extra's."""
    if found := shutil.which(program or "dsh"):
        return [str(Path(found).absolute())]
    if program:
        raise invalid(f"{program} is not a program that can be run.")
    if not (command := bundled_dsh()):
        raise invalid(f"There is no dsh on PATH. {GET_DSH}")
    return command


def write_patches(
    home: Path, plugin: Json | None, window: int | None = None, patches: Sequence[Json] = ()
) -> Path:
    entries = [*_OFFLINE, *([plugin_patch(plugin)] if plugin is not None else ()), *patches]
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
    if not bundled_dsh():
        raise invalid("This needs dsh's SDK. In ctxfold's folder, run: pip install \".[dsh]\"")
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
