"""Connects a design's model, through any of Inspect's providers."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast
from urllib.parse import urlsplit

from inspect_ai.model import GenerateConfig, Model, get_model

from ctxfold.bench.design import SCRIPTED, Design
from ctxfold.bench.generated.reader import respond
from ctxfold.core.errors import invalid
from ctxfold.scripted import ScriptedModel

RETRIES = 2
_CONSOLE_MARKUP = re.compile(r"\[/?(?:bold|blue)\]|^ERROR:")
_SCRIPTED_NAME = "openai-api/ctxfold/scripted"


class Models:
    def __init__(self, design: Design, base_url: str | None, concurrency: int) -> None:
        self._design = design
        self._config = GenerateConfig(
            max_tokens=design.output,
            temperature=design.temperature,
            reasoning_effort=cast(Any, design.reasoning_effort),
            max_retries=RETRIES,
            max_connections=concurrency,
        )
        self.shared = None if design.model == SCRIPTED else self._connect(design.model, base_url)

    @asynccontextmanager
    async def for_trial(self) -> AsyncIterator[Model]:
        if self.shared:
            yield self.shared
            return
        # With a server to itself, a trial's simulated cache does not depend on what ran before.
        with ScriptedModel(respond, keep_bodies=False) as server:
            async with self._connect(_SCRIPTED_NAME, server.base_url, api_key="none") as model:
                yield model

    def _connect(self, name: str, base_url: str | None, api_key: str | None = None) -> Model:
        arguments = dict(self._design.model_args)
        if name.startswith("openai-api/"):
            # Strict mode forbids optional arguments, which the strategies' tools have.
            arguments.setdefault("strict_tools", False)
        try:
            url = urlsplit(base_url or "")
            if url.username or url.password or url.query:
                raise ValueError("--base-url is logged, so it must hold no credentials or query")
            return get_model(
                name,
                config=self._config,
                base_url=base_url,
                api_key=api_key,
                memoize=False,
                **arguments,
            )
        except Exception as error:
            cause = " ".join(_CONSOLE_MARKUP.sub("", str(error)).split())
            raise invalid(f"cannot use the model {name}: {cause}") from error
