"""LiteLLM and other gateways, which pass a request on to the provider that the name gives."""

from ctxfold.providers.description import BYTES, TOKENS, Provider, UsageFields

PROVIDER = Provider(
    name="gateway",
    prefixes=("litellm", "litellm_proxy", "any-llm", "gateway", "vercel", "vercel_ai_gateway"),
    # LiteLLM's `PromptTokensDetailsWrapper`, which carries Claude's counts in a chat usage.
    usage=UsageFields(
        write=("prompt_tokens_details.cache_creation_tokens",),
        write_long=(
            "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens",
        ),
        inner_calls=("prompt_tokens_details.web_search_requests",),
    ),
    refusals={
        TOKENS: (
            "contextwindowexceedederror",  # LiteLLM
            "contextoverflowerror",  # LangChain
            "prompt token count of {prompt} exceeds the limit of {window}",  # GitHub Copilot
            "tokens_limit_reached(.{0,200}max size: {window} tokens)?",  # GitHub Models
        ),
        BYTES: ("(request entity|payload|content|request body) (is )?too large",),  # HTTP's 413
    },
)
