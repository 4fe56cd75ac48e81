"""Servers that people run themselves: vLLM, SGLang, llama.cpp, Ollama, LM Studio and TGI.

Whoever starts one chooses its window, so a model's name says nothing about it.
"""

from __future__ import annotations

from dataclasses import replace

from ctxfold.core.profile import CacheRules, Profile
from ctxfold.providers.description import IMAGES, ROLES, TOKENS, Provider

WINDOW = 32_768
"""The guess for a server whose window was not given."""
OPEN_WEIGHTS = (
    r"gpt-oss|^deepseek-(r1|v[23]|coder)|^(mistral|devstral|codestral|magistral|mixtral)$"
    r"|^(?!gemini).*[-_]a?\d+(\.\d+)?b\b(?!-latest|-\d{4}$)"
)
"""Names of models that anyone can serve. They count as local unless a host is named."""


def _on_own_server(profile: Profile) -> Profile:
    # docs.vllm.ai/en/latest/design/prefix_caching: every block is an entry, with no lifetime.
    # The server's chat template is not known, so the request suits the strictest.
    return replace(profile, cache=CacheRules(), alternates_roles=True, system_messages="first_only")


PROVIDER = Provider(
    name="local",
    prefixes=(
        *("local", "ollama", "ollama_chat", "vllm", "hosted_vllm", "sglang", "openai_like"),
        *("lm_studio", "lmstudio", "llamafile", "llamacpp", "llama_cpp", "llama.cpp", "hf.co"),
    ),
    hosts=True,
    # An Ollama tag, a file, a quantised copy, or a Hugging Face repository that is no API's name.
    spelling=(
        r"(?:.*/)?(?P<model>[^/:]+):(?:latest|\w*\d[\w.-]*)"
        r"|/.*|.*[-_.](?:gguf|awq|gptq|mlx|fp8|nvfp4|int[48]|[48]bit|i?q\d_\w+)\b.*"
        r"|(?:deepseek-ai|zai-org|unsloth|bartowski|[\w-]+-community)/.*"
    ),
    host_rules=_on_own_server,
    natural_ends=("stop", "eos", "eos_token", "stop_sequence"),
    cut_offs=("length",),
    refusals={
        TOKENS: (
            # vLLM
            r"prompt \(length {prompt}\) is longer than",
            "maximum model length( of {window})?",
            "your (request has|prompt contains( at least)?) {prompt} input tokens",
            "you requested {completion} output tokens",
            r"is too large: {completion}\. this model's maximum context",
            r"exceeds model's maximum context length \({window}",
            # SGLang
            r"the input \({prompt} tokens\) is longer than the model's context length \({window}",
            "maximum context length of {window}",
            "{prompt} tokens from the input messages",
            r"input length \({prompt} tokens\) exceeds the maximum allowed length \({window}",
            # llama.cpp
            "exceed_context_size_error",
            r"request \({prompt} tokens\) exceeds",
            r"exceeds the available context size( \({window})?",
            # LM Studio
            "greater than the context length",
            "loaded with (a )?context length of only {window}",
            # Ollama
            "exceeded max context length",
            # TGI
            r"must be <= {window}\. given: {prompt} .inputs. tokens and {completion}",
            r"inputs. must have less than {window} tokens\. given: {prompt}",
        ),
        IMAGES: (r"at most {limit} image\(s\) may be provided",),
        ROLES: ("roles must alternate",),
    },
)
