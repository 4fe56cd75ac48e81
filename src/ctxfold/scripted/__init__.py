"""A scripted model server on loopback, for tests and demos that need no key.

    def script(request: Request) -> Reply | HttpError:
        if not request.results:
            return Reply(calls=[ToolCall("bash", {"command": "ls"})])
        return Reply(text="done")

    with ScriptedModel(script, window=20_000) as model:
        ...  # point any OpenAI or Anthropic client at model.base_url, with any API key
        assert all(request.status == 200 for request in model.requests)

It speaks Anthropic Messages, OpenAI chat and Responses, Gemini and Bedrock Converse. It refuses
what those providers refuse, and caches by their rules. These were read, each at the source given
beside it, and never run against a provider. They are written apart from ctxfold's own, so that each
checks the other. That proves protocol, never quality. A token is four characters of JSON, and an
image or file takes at most 1,600.
"""

from ctxfold.scripted.exchange import HttpError, Reply, Request, ToolCall, ToolResult, Turn
from ctxfold.scripted.model import Script, ScriptedModel
from ctxfold.scripted.overflow import context_overflow

__all__ = [
    "HttpError",
    "Reply",
    "Request",
    "Script",
    "ScriptedModel",
    "ToolCall",
    "ToolResult",
    "Turn",
    "context_overflow",
]
