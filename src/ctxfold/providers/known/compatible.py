"""Providers that copy OpenAI's chat API, and differ only in wording.

One that needs a rule of its own moves to a module of its own.
"""

from ctxfold.providers.description import TOKENS, Provider, UsageFields

PROVIDER = Provider(
    name="compatible",
    usage=UsageFields(read=("cached_tokens",)),  # Moonshot
    natural_ends=("complete",),  # Cohere
    refusals={
        TOKENS: (
            "maximum prompt length is {window}( but the request contains {prompt})?",  # xAI
            "reduce the length of the messages",  # Groq
            "current length is {prompt} while limit is {window}",  # Cerebras
            "exceeded model token limit(: {window})?",  # Moonshot
            "context window exceeds limit",  # MiniMax, whose number is an error code
            "tokens in request more than max tokens allowed",  # Z.ai
            "prompt exceeds max length",  # Z.ai
            r"range of input length should be \[1, ?{window}",  # Alibaba
            "prompt is too long: {prompt}, model maximum context length: {window}",  # Fireworks
            "too many tokens: (total number|size limit)",  # Cohere
        ),
    },
)
