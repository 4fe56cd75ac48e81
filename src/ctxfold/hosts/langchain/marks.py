"""Gets cache marks through LangChain's clients, beside those of its caching middleware."""

from __future__ import annotations

from itertools import repeat
from typing import Any, Literal

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AnyMessage

from ctxfold.core.profile import Profile
from ctxfold.formats import marks
from ctxfold.hosts.shared.marks import NEAR_THE_END, no_room, spelled, with_top_level_mark

Client = Literal["anthropic", "converse", "openai", "other"]
_CLIENTS: dict[str, Client] = {
    "ChatAnthropic": "anthropic",
    "ChatBedrockConverse": "converse",
    "BaseChatOpenAI": "openai",
}


class LangChainMarks:
    """The marks of one request, for a model that caches nothing without them.

    We mark the system prompt, which conversations share, and the `Context` marks the messages. One
    place is left free, since caching middleware that is listed after ours marks the last tool. Its
    other marks fall where ours are, and replace them.
    """

    def __init__(self, request: ModelRequest[Any], profile: Profile, *, adds_marks: bool) -> None:
        kinds = (_CLIENTS.get(kind.__name__) for kind in type(request.model).__mro__)
        self._request, self._client = request, next(filter(None, kinds), "other")
        self._adds_marks = adds_marks and profile.cache.marks == "needed"
        self.profile = self._spelled(profile) if self._adds_marks else profile
        given = {**(getattr(request.model, "model_kwargs", None) or {}), **request.model_settings}
        self._extra_body = given.get("extra_body") or getattr(request.model, "extra_body", None)
        self._top_level = given.get("cache_control") or (self._extra_body or {}).get(
            "cache_control"
        )
        system = request.system_message
        self._system_marks = marks.marks_in(system.content) if system else []

    def others(self) -> list[float]:
        """Return the lifetimes of the marks that the `Context` cannot see."""
        if self.profile.cache.marks != "needed":
            return []
        tools = [getattr(tool, "extras", None) for tool in self._request.tools]
        theirs = [*marks.marks_in(tools), *self._system_marks, self._top_level]
        seconds = marks.lifetime(next(filter(None, reversed(theirs)), None), self.profile)
        if not self._adds_marks:
            return no_room(self.profile, seconds)
        return [seconds] * (max(len(marks.marks_in(tools)), 1) + (not self._system_marks))

    def sending(self, sent: list[AnyMessage]) -> ModelRequest[Any]:
        """Return the request for these messages. If they have no mark, it gets no other either."""
        request = self._request.override(messages=sent)
        last_marks = marks.marks_in([message.content for message in sent[-NEAR_THE_END:]])
        if not (self._adds_marks and last_marks):
            return request
        seconds = self.others()[0]
        if (system := request.system_message) and not self._system_marks:
            plain = {"content": system.content}
            if marked := marks.with_mark(plain, seconds, self.profile, "langchain"):
                request = request.override(system_message=system.model_copy(update=marked))
        settings = request.model_settings
        if self._client == "anthropic":
            settings = {"cache_control": self._top_level or last_marks[-1], **settings}
        elif self._client == "openai" and self.profile.cache.top_level_mark:
            # This client strips the mark from a tool's result.
            settings = {**settings, "extra_body": with_top_level_mark(self._extra_body)}
        else:
            return request
        return request.override(
            messages=[*sent[:-1], self._bare(sent[-1])], model_settings=settings
        )

    def _spelled(self, profile: Profile) -> Profile:
        if self._client == "converse":
            return spelled(profile, "cachePoint")
        if self._client == "openai" and not profile.cache.top_level_mark:
            return spelled(profile, "prompt_cache_breakpoint")  # LiteLLM's proxy converts it
        return profile

    def _bare(self, message: AnyMessage) -> AnyMessage:
        """Take the mark off the last message, where the top-level one stands for it."""
        if not marks.marks_in(message.content):
            return message
        content = marks.retimed(message.content, repeat(None), self.profile)
        return message.model_copy(update={"content": content})
