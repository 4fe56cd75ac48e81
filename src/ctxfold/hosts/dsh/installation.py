"""Installs the plugin into a dsh home, and takes it out again."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ctxfold.core.errors import ContextError, invalid
from ctxfold.core.items import Json
from ctxfold.hosts.dsh import patch_file
from ctxfold.hosts.dsh.launch import NO_NATIVE_COMPACTION, PLUGIN_ID, plugin_entry

T = TypeVar("T")
_FILE = "cordis.patch.yml"
_CREATED = "# Created by `ctxfold dsh install`.\n"


@dataclass(frozen=True, slots=True)
class Installation:
    """Our entry as dsh will see it, after the patch files that follow have changed it."""

    profile: str | None
    """None stands for every profile that does not change the entry."""
    path: Path
    """The file that adds the entry: a patch file, or the profile's list of bundles."""
    shim: Path
    config: Json
    switched_off: str
    """Names what disables it, if anything does."""


def installations(home: Path) -> list[Installation]:
    """Raises if a patch file cannot be read."""
    # The home's file is applied last, so its entry takes the place of any in a profile.
    if entry := installed(home / _FILE):
        return [_as_patched(None, home / _FILE, entry, [home / _FILE])]
    found = []
    for folder in sorted(home.glob("profiles/*/")):
        patches = [folder / _FILE, home / _FILE]
        if entry := installed(folder / _FILE):
            found.append(_as_patched(folder.name, folder / _FILE, entry, patches))
        elif entry := _bundle_entry(folder):
            found.append(_as_patched(folder.name, folder / "package.json", entry, patches))
    return found


def _bundle_entry(profile: Path) -> Json | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        manifest = json.loads((profile / "package.json").read_bytes())
        if PLUGIN_ID in manifest["dependencies"]:
            shim = profile / "node_modules" / PLUGIN_ID / "src/ctxfold/hosts/dsh/shim.mjs"
            is_selected = PLUGIN_ID in manifest["dsh"]["profile"]["bundles"]
            return {"name": shim, "config": {}, "disabled": False, "selected": is_selected}
    return None


def _as_patched(profile: str | None, path: Path, entry: Json, patches: list[Path]) -> Installation:
    origins = dict.fromkeys(entry, path)
    for patch in patches:
        changes = _using(patch, lambda text: patch_file.overrides(text, PLUGIN_ID))
        entry, origins = entry | changes, origins | dict.fromkeys(changes, patch)
    config, switched_off = entry["config"], ""
    if not entry.get("selected", True):
        switched_off = "its switch on the Plugins page"
    elif entry["disabled"]:
        switched_off = f"`disabled: true` in {origins['disabled']}"
    elif config.get("enabled") is False:
        switched_off = f"`enabled: false` in {origins['config']}"
    elif config.get("strategy") == "off":
        switched_off = f"`strategy: off` in {origins['config']}"
    return Installation(profile, path, Path(str(entry["name"])), config, switched_off)


def disables_native_compaction(path: Path) -> bool:
    entry_id = str(NO_NATIVE_COMPACTION["id"])
    return bool(_using(path, lambda text: patch_file.overrides(text, entry_id)).get("disabled"))


def has_old_switch(path: Path) -> bool:
    return _using(path, lambda text: patch_file.without_old_switch(text) != text)


def mend_all(home: Path) -> list[Path]:
    """Remove the old switch against dsh's compaction where we can. Returns the files changed."""
    mended = []
    for path in patch_paths(home):
        with suppress(ContextError):
            if has_old_switch(path) and _rewrite(
                path, patch_file.without_old_switch, installed(path)
            ):
                mended.append(path)
    return mended


def patch_path(home: Path, profile: str | None) -> Path:
    if profile is None:
        return home / _FILE
    if Path(profile).name != profile or not (home / "profiles" / profile).is_dir():
        raise invalid(
            f"{home} has no profile {profile!r}. Start dsh with it once, or leave --profile out "
            "to install for every profile."
        )
    return home / "profiles" / profile / _FILE


def patch_paths(home: Path) -> list[Path]:
    """Return the patch files that exist: the home's, then each profile's."""
    return [
        path for path in (home / _FILE, *sorted(home.glob(f"profiles/*/{_FILE}"))) if path.exists()
    ]


def installed(path: Path) -> Json | None:
    return _using(path, patch_file.installed)


def install(path: Path, strategy: str | None) -> bool:
    """Add or update the entry, keeping its strategy unless one is given. True if it changed."""
    known = installed(path)
    strategy = strategy or (known and known["config"].get("strategy")) or "auto"
    entry = plugin_entry({"strategy": strategy})
    return _rewrite(path, lambda text: patch_file.with_plugin(text, entry), entry)


def uninstall(path: Path) -> bool:
    has_ours = bool(installed(path)) or has_old_switch(path)
    return has_ours and _rewrite(path, patch_file.without_plugin, None)


def _using(path: Path, use: Callable[[str], T]) -> T:
    try:
        return use(path.read_bytes().decode() if path.exists() else _CREATED + "[]\n")
    except (OSError, UnicodeError, ContextError) as error:
        raise invalid(f"{path} was left as it is: {error}") from error


def _rewrite(path: Path, edit: Callable[[str], str], expected: Json | None) -> bool:
    def rewrite(before: str) -> bool:
        after = edit(before)
        # dsh does not start on a broken file, so read the result back before it is written.
        found = patch_file.installed(after)
        is_ours_right = (found and found["name"]) == (expected and expected["name"])
        if not is_ours_right or patch_file.others(after) != patch_file.others(before):
            raise invalid("its layout is unusual; edit the entry with the id ctxfold by hand")
        if after == _CREATED + "[]\n":
            path.unlink()
        elif after != before:
            _replace(path.resolve(), after.encode())
        return after != before

    return _using(path, rewrite)


def _replace(path: Path, content: bytes) -> None:
    """`web` applies edits live, so it must never see half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(content)
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)
