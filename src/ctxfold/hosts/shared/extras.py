"""Says what to install when a framework is missing."""

from __future__ import annotations

from importlib.util import find_spec


def needs_extra(extra: str, module: str) -> None:
    if find_spec(module) is None:
        message = f'This adapter needs {module}: pip install ".[{extra}]"'
        raise ModuleNotFoundError(message, name=module)
