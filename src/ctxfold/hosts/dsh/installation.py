"""Installs the plugin into a dsh home, and takes it out again."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ctxfold.core.errors import ContextError, invalid
from ctxfold.core.items import Json
from ctxfold.hosts.dsh import patch_file
from ctxfold.hosts.dsh.launch import plugin_entry

T = TypeVar("T")
_FILE = "cordis.patch.yml"
_CREATED = "# Created by `ctxfold dsh install`.\n"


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
    return bool(installed(path)) and _rewrite(path, patch_file.without_plugin, None)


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
