"""Turns users' mappings and a project's `ctxfold.toml` into checked `Settings`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import Field, asdict, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from ctxfold.core.errors import ContextError, invalid
from ctxfold.core.settings import Config, Settings

PROJECT_FILE = "ctxfold.toml"
_LONGEST_LIST_TEXT = 20_000
_LARGEST_PROJECT_FILE = 100_000
_ADDED_LISTS = ("protected_tools", "protected_sources", "protected_file_patterns")
_RAISED_VALUES = ("protect_user_messages", "protect_tags", "retain_recent_steps")
_TOOL_NAME = re.compile(r"[\w-]{0,48}", re.ASCII)
_hints = cache(get_type_hints)


def read_settings(config: Config | None) -> Settings:
    if isinstance(config, Settings):
        config = asdict(config)  # checked like a mapping, since a dataclass takes any value
    settings = Settings()
    for path, value in _entries({} if config is None else config, ()):
        settings = _with(settings, path, value)
    if settings.nudge.min_ratio >= settings.nudge.max_ratio:
        raise invalid("nudge.min_ratio must be below nudge.max_ratio.")
    return settings


def with_mode(settings: Settings) -> Settings:
    """Apply CTXFOLD_MODE, by which an operator overrides the code."""
    if not (mode := os.environ.get("CTXFOLD_MODE", "").strip().lower()):
        return settings
    if choice("CTXFOLD_MODE", mode, ("off", "shadow")) == "off":
        return replace(settings, enabled=False)
    return replace(settings, shadow=True)


def with_project_file(settings: Settings, folder: Path) -> Settings:
    """Add the protection that `folder`'s file asks for. An agent can write it, so only that."""
    path = folder / PROJECT_FILE
    if not path.is_file():
        return settings
    import tomllib  # most projects have no such file

    try:
        if path.stat().st_size > _LARGEST_PROJECT_FILE:
            raise invalid(f"it is larger than {_LARGEST_PROJECT_FILE} bytes.")
        for keys, value in _entries(tomllib.loads(path.read_text("utf-8-sig")), ()):
            settings = _with(settings, keys, _stronger(settings, keys, value))
    except (OSError, ValueError, RecursionError, ContextError) as error:
        raise invalid(f"{path}: {error}") from error
    return settings


def choice(name: str, value: object, options: tuple[str, ...]) -> Any:
    """Return `value` if it is one of `options`."""
    if value not in options:
        raise invalid(f"{name} must be one of {', '.join(options)}, not {value!r}.")
    return value


def _stronger(settings: Settings, keys: tuple[str, ...], value: Any) -> Any:
    current: Any = settings
    for key in keys:
        current = getattr(current, key)
    if keys[-1] in _ADDED_LISTS:
        return tuple(dict.fromkeys(current + value))
    if keys[-1] in _RAISED_VALUES:
        return max(current, value)
    raise invalid(
        f"{'.'.join(keys)} cannot be set here: this file can only add protection "
        f"({', '.join(_ADDED_LISTS + _RAISED_VALUES)})."
    )


@cache
def _schema(section: Any = Settings) -> dict[tuple[str, ...], tuple[Any, Field[Any]]]:
    found: dict[tuple[str, ...], tuple[Any, Field[Any]]] = {}
    for member in fields(section):
        hint = _hints(section)[member.name]
        found[(member.name,)] = (hint, member)
        if is_dataclass(member.default):
            found |= {(member.name, *path): entry for path, entry in _schema(hint).items()}
    return found


def _entries(config: object, prefix: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if not isinstance(config, Mapping):
        raise invalid(f"{'.'.join(prefix) or 'config'} must be a mapping of settings.")
    for key, value in config.items():
        path = _find((*prefix, *str(key).split(".")))
        hint, member = _schema()[path]
        if is_dataclass(hint):
            yield from _entries(value, path)
        else:
            yield path, _checked(".".join(path), value, hint, member)


def _find(path: tuple[str, ...]) -> tuple[str, ...]:
    """Resolve a key. One whose name is unique, like `retain_recent_steps`, needs no section."""
    if path in _schema():
        return path
    namesakes = [known for known in _schema() if known[-1:] == path]
    if len(namesakes) == 1 or (namesakes and namesakes[0][0] == "compress"):
        return namesakes[0]
    from difflib import SequenceMatcher

    def likeness(known: tuple[str, ...]) -> float:
        same_name = SequenceMatcher(None, known[-1], path[-1][:100].lower()).ratio()
        return same_name + 0.1 * (known[:-1] == path[:-1])

    nearest = ".".join(max(_schema(), key=likeness))
    raise invalid(f"Unknown setting {'.'.join(path)!r}; the nearest known one is {nearest!r}.")


def _checked(name: str, value: Any, hint: Any, member: Field[Any]) -> Any:
    if get_origin(hint) is Literal:
        return choice(name, value, get_args(hint))
    if get_origin(hint) is tuple:
        if not isinstance(value, list | tuple) or not all(isinstance(v, str) for v in value):
            raise invalid(f"{name} must be a list of strings, not {value!r}.")
        if sum(map(len, value)) > _LONGEST_LIST_TEXT:
            raise invalid(f"{name} holds more than {_LONGEST_LIST_TEXT} characters.")
        return tuple(dict.fromkeys(value))
    if hint is str:
        if not (isinstance(value, str) and _TOOL_NAME.fullmatch(value)):
            raise invalid(f"{name} must be at most 48 letters, digits, _ or -, not {value!r}.")
        return value
    allowed = get_args(hint) or (hint,)
    if type(value) not in allowed and not (type(value) is int and float in allowed):
        kind = {bool: "true or false", int: "a whole number", float: "a number"}[allowed[0]]
        raise invalid(f"{name} must be {kind}, not {value!r}.")
    low, high = member.metadata.get("bounds", (False, True))
    if value is not None and not low <= value <= high:
        raise invalid(f"{name} must be between {low:g} and {high:g}, not {value!r}.")
    return value


def _with(section: Any, path: tuple[str, ...], value: Any) -> Any:
    inner = _with(getattr(section, path[0]), path[1:], value) if path[1:] else value
    return replace(section, **{path[0]: inner})
