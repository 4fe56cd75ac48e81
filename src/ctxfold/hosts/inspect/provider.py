"""The `ctxfold` model provider, which stands in front of any other of Inspect's.

Working at the level of the model leaves an eval's solver, tools and scorer as they are. Inspect
logs two events for a turn: the agent's, with its whole history, and under the real model's name
each request that was sent. Message and turn limits count the first, and tokens and cost the second.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from inspect_ai.log import Transcript, transcript
from inspect_ai.model import (
    ChatMessage,
    GenerateConfig,
    Model,
    ModelAPI,
    ModelOutput,
    ModelUsage,
    get_model,
    modelapi,
)
from inspect_ai.tool import ToolChoice, ToolInfo
from inspect_ai.util import suspend_turn_limit

from ctxfold.core.errors import invalid
from ctxfold.core.profile import Profile
from ctxfold.hosts.inspect.chat import ManagedChat
from ctxfold.providers import look_up


class ChatHandler(Protocol):
    """What answers the requests of one conversation."""

    async def generate(
        self,
        input: list[ChatMessage],
        tools: Sequence[ToolInfo],
        tool_choice: ToolChoice | None = None,
        config: GenerateConfig = ...,
    ) -> ModelOutput: ...


class SampleChats:
    """The conversations of one sample, told apart by what the user says before any reply."""

    def __init__(self, model: Model, open_chat: Callable[[], ChatHandler]) -> None:
        self._model = model
        self._open_chat = open_chat
        self._idle: dict[tuple[str, ...], list[ChatHandler]] = {}

    async def generate(
        self,
        input: list[ChatMessage],
        tools: Sequence[ToolInfo],
        tool_choice: ToolChoice | None,
        config: GenerateConfig,
    ) -> ModelOutput:
        first = takewhile(lambda message: message.role != "assistant", input)
        opening = tuple(message.text for message in first if message.role == "user")
        # Graders and simulated users call the same model without tools, and are left alone.
        if not tools and opening not in self._idle:
            return await self._model.generate(input, tools, tool_choice=tool_choice, config=config)
        # Parallel runs of one agent open alike, so each borrows a conversation for its turn.
        idle = self._idle.setdefault(opening, [])
        chat = idle.pop() if idle else self._open_chat()
        try:
            return await chat.generate(input, tools, tool_choice=tool_choice, config=config)
        finally:
            idle.append(chat)


class FrontAPI(ModelAPI):
    """A provider that hands each request on, and leaves all that is particular to the real one."""

    def __init__(self, model: Model, base_url: str | None = None) -> None:
        super().__init__(str(model), base_url)
        self.model = model

    def chats(self) -> SampleChats | Model:
        """Return what answers the requests of the running sample."""
        raise NotImplementedError

    async def generate(
        self,
        input: list[ChatMessage],
        tools: list[ToolInfo],
        tool_choice: ToolChoice,
        config: GenerateConfig,
    ) -> ModelOutput:
        # Inspect has already put the system message into `input`, and looked into its cache.
        config = config.model_copy(update={"system_message": None, "cache": False})
        with suspend_turn_limit():
            output = await self.chats().generate(input, tools, tool_choice, config)
        # The real model's events hold the usage. Under a cost limit, Inspect refuses none at all.
        return output.model_copy(update={"usage": ModelUsage(total_tokens=1)})

    async def count_tokens(
        self, input: str | list[ChatMessage], config: GenerateConfig | None = None
    ) -> int:
        return await self.model.count_tokens(input, config)

    async def aclose(self) -> None:
        await self.model.api.aclose()

    def canonical_name(self) -> str:
        return self.model.canonical_name()

    def connection_key(self) -> str:
        return str(self.model)

    def max_connections(self) -> int:
        return self.model.api.max_connections()

    def supports_remote_mcp(self) -> bool:
        return self.model.api.supports_remote_mcp()

    def tool_result_images(self) -> bool:
        return True

    def tool_result_documents(self) -> bool:
        return True

    def disable_computer_screenshot_truncation(self) -> bool:
        return True


@modelapi(name="ctxfold")
class ManagedAPI(FrontAPI):
    """`ctxfold/PROVIDER/NAME`. Model arguments other than these go to the real provider.

    Args:
        strategy: As for `Context`.
        settings: `Context`'s `config`.
        store: Where conversations are kept. By default each is forgotten with its sample.
        window: In tokens, for a model that ctxfold does not know.
    """

    def __init__(
        self,
        model_name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        config: GenerateConfig | None = None,
        strategy: str = "auto",
        settings: Mapping[str, Any] | None = None,
        store: str = ":memory:",
        window: int | None = None,
        **model_args: Any,
    ) -> None:
        model = get_model(
            model_name, base_url=base_url, api_key=api_key, memoize=False, **model_args
        )
        super().__init__(model, base_url)
        profile = look_up(model_name)
        if window is not None:
            profile = replace(profile, window=window) if profile else Profile(window=window)
        if profile is None:
            raise invalid(f"The window of {model_name} is not known. Give -M window=TOKENS.")
        self._open_chat = partial(ManagedChat, model, profile, strategy, settings, store)
        self._open_chat().context.close()  # Bad arguments fail before the first sample.
        self._samples: WeakKeyDictionary[Transcript, SampleChats] = WeakKeyDictionary()

    def chats(self) -> SampleChats:
        return self._samples.setdefault(transcript(), SampleChats(self.model, self._open_chat))
