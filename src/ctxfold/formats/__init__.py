"""Each format reads a provider's messages into items, and patches them copy-on-write."""

from ctxfold.formats.anthropic import AnthropicMessages
from ctxfold.formats.base import Body, Format
from ctxfold.formats.bedrock import BedrockConverse
from ctxfold.formats.gemini import GeminiContents
from ctxfold.formats.langchain import LangChainMessages
from ctxfold.formats.openai import OpenAIChat
from ctxfold.formats.pydantic_ai import PydanticAIParts
from ctxfold.formats.responses import OpenAIResponses

FORMATS: dict[str, Format] = {
    format.name: format
    for format in (
        OpenAIChat(),
        AnthropicMessages(),
        OpenAIResponses(),
        GeminiContents(),
        BedrockConverse(),
        LangChainMessages(),
        PydanticAIParts(),
    )
}

__all__ = ["FORMATS", "Body", "Format"]
