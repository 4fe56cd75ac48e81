"""Fills templates. Every value is escaped, and a page fetches nothing."""

from __future__ import annotations

import os
import re
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from ctxfold.core.errors import invalid
from ctxfold.pages.figures import compact, counted, number, percent
from ctxfold.pages.reasons import reason

# A browser would drop or hide these, or let them reverse the words that follow.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff"
    "\U000e0000-\U000e007f]"
)


def render(package: str, template: str, /, **values: object) -> str:
    """Fill a template from the `templates` folder of `package`.

    It may extend "base.html" and import "parts.html" and "charts.html".
    """
    return _environment(package).get_template(template).render(values)


def write_private(path: str | os.PathLike[str], text: str) -> None:
    """Write a file that only its owner can read, because pages quote transcripts."""
    file = Path(path)
    try:
        with open(file, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
            if file.is_file():  # one that was there has kept its mode, and a device needs its own
                file.chmod(0o600)
            stream.write(text.encode(errors="backslashreplace"))
    except OSError as error:
        raise invalid(f"{file} cannot be written: {error.strerror}.") from error


@cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, (package, "ctxfold.pages")))),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_spelled_out,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        compact=compact, counted=counted, number=number, percent=percent, reason=reason
    )
    return environment


def _spelled_out(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], value)
    return Markup(text) if isinstance(value, Markup) else text
