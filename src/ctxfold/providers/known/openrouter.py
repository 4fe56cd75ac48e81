"""OpenRouter. The upstream's cache rules apply, and it adds no marks of its own.

Source: openrouter.ai/docs/guides/best-practices/prompt-caching
"""

from ctxfold.providers.description import TOKENS, Provider

PROVIDER = Provider(
    name="openrouter",
    prefixes=("openrouter",),
    price_list="openrouter",
    hosts=True,
    refusals={
        TOKENS: (
            r"\({prompt} of text input",
            "of (text|tool|image) input, {completion} in the output",
        )
    },
)
