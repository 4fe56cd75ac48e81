"""Which failures another request can avoid, and the figures in their texts."""

import pytest
from support.sdk_clients import CLIENTS, REFUSED

from ctxfold import Context, Profile, Summary
from ctxfold.providers import Refusal, read_refusal
from ctxfold.scripted import HttpError, Reply, ScriptedModel


def tokens(window=None, prompt=None, completion=None):
    return Refusal("tokens", window, prompt, completion)


LIMIT = "This model's maximum context length is 8192 tokens"
WORDINGS = {
    "prompt is too long: 208,310 tokens > 200,000 maximum": tokens(200_000, 208_310),
    "input length and `max_tokens` exceed context limit: 190000 + 21333 > 200000": tokens(
        200_000, 190_000, 21_333
    ),
    f"{LIMIT}. You requested 8400 tokens (400 in the messages, 8000 in the completion).": tokens(
        8_192, 400, 8_000
    ),
    f"{LIMIT}. You requested about 9000 tokens (8000 of text input, 1000 in the output).": tokens(
        8_192, 8_000, 1_000
    ),
    f"'max_tokens' is too large: 8000. {LIMIT} and your request has 400 input tokens": tokens(
        8_192, 400, 8_000
    ),
    "Input tokens exceed the configured limit of 272000 tokens. "
    "Your messages resulted in 300000 tokens.": tokens(272_000, 300_000),
    "The input token count (9000) exceeds the maximum number of tokens allowed (8192)": tokens(
        8_192, 9_000
    ),
    "prompt token count of 140000 exceeds the limit of 128000": tokens(128_000, 140_000),
    "This model's maximum prompt length is 131072 but the request contains 537812 tokens": tokens(
        131_072, 537_812
    ),
    "The input (9000 tokens) is longer than the model's context length (8192 tokens).": tokens(
        8_192, 9_000
    ),
    "The decoder prompt (length 9000) is longer than the maximum model length of 8192.": tokens(
        8_192, 9_000
    ),
    "request (9000 tokens) exceeds the available context size (8192 tokens)": tokens(8_192, 9_000),
    "Prompt contains 9000 tokens, too large for model with 8192 maximum context length": tokens(
        8_192, 9_000
    ),
    "Your request exceeded model token limit: 262144 (requested: 291351)": tokens(262_144),
    "Range of input length should be [1, 129024]": tokens(129_024),
    "invalid params, context window exceeds limit (2013)": tokens(),
    "prompt too long; exceeded max context length by 100 tokens": tokens(),
    "Please reduce the length of the messages or completion": tokens(),
    "Sorry, this chat is larger than our new model's context window": tokens(),
    "Request payload size exceeds the limit: 20971520 bytes.": Refusal("bytes", limit=20_971_520),
    "<title>413 Request Entity Too Large</title>": Refusal("bytes"),
    "too much media: 0 document pages + 101 images > 100": Refusal("images", limit=100),
    "dimensions exceed max allowed size for many-image requests": Refusal("images", limit=20),
    "At most 4 image(s) may be provided in one request.": Refusal("images", limit=4),
    "messages.1.content.0: Invalid `signature` in `thinking` block": Refusal("reasoning"),
    "Function call is missing a thought_signature in functionCall parts.": Refusal("reasoning"),
    "Item 'm' was provided without its required 'reasoning' item: 'rs_1'.": Refusal("reasoning"),
    "A maximum of 4 blocks with cache_control may be provided. Found 5.": Refusal("marks"),
    "Unknown parameter: 'input[0].content[0].prompt_cache_breakpoint'.": Refusal("marks"),
    "conversation roles must alternate user/assistant/user/assistant": Refusal("roles"),
    "ThrottlingException: Too many tokens, please wait before trying again.": None,
    "This would exceed the rate limit of 30,000 input tokens per minute.": None,
    "Error code: 413 - Request too large on tokens per minute (TPM): Limit 6000": None,
    "max_tokens: 200000 > 64000, which is the maximum allowed number of output tokens": None,
    "context deadline exceeded": None,
    "Overloaded": None,
}


@pytest.mark.parametrize("text", WORDINGS)
def test_a_wording_is_read_in_any_wrapping(text):
    body = {"error": {"message": text}}
    wrapped = RuntimeError("The model call failed.")
    wrapped.__cause__ = ValueError(f"Bad request - {body}")
    wrappings = [text, text.encode(), body, [body], {"error": {"metadata": {"raw": text}}}, wrapped]
    assert list(map(read_refusal, wrappings)) == [WORDINGS[text]] * len(wrappings)


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("options", "outcome", "kind"),
    [
        ({"window": 100}, Reply("ok"), "tokens"),
        ({"max_bytes": 500}, Reply("ok"), "bytes"),
        ({}, HttpError(413, ""), "bytes"),
        ({}, HttpError(429, "Too many tokens, please wait."), None),
    ],
)
def test_each_sdks_exception_is_read(client, options, outcome, kind):
    with ScriptedModel(lambda request: outcome, **options) as model:
        client = client(model, False)
        with pytest.raises(REFUSED) as raised:
            client.ask([client.user("word " * 200)])

    refusal = read_refusal(raised.value)
    assert (refusal and refusal.kind) == kind


def test_a_reply_is_read_by_its_stop_reason_and_never_by_its_words():
    said = {"role": "assistant", "content": "The prompt is too long."}
    assert read_refusal({"stopReason": "model_context_window_exceeded"}) == tokens()
    assert read_refusal({"stop_reason": "end_turn", "message": said, **said}) is None


@pytest.mark.parametrize("refused", ["413 Payload Too Large", "too much media: 101 images > 100"])
def test_a_summary_that_is_refused_for_its_size_is_asked_for_with_less(refused):
    sizes = []

    def summarize(request):
        sizes.append(len(str(request.messages)))
        if sizes[-1] == sizes[0]:
            raise RuntimeError(refused)
        return Summary("The pages are read.", stop_reason="STOP")

    history = [{"role": "user", "content": "Read the pages."}]
    for page in range(34):
        history += [{"role": "assistant", "content": f"page {page} " * 60}, history[0]]
    options = {"model": Profile(window=5_000), "strategy": "summary", "summarize": summarize}
    with Context(":memory:", **options) as context:
        request = context.prepare(history)

    assert len(sizes) == 2 and sizes[1] < sizes[0]
    assert "The pages are read." in str(request.messages)
