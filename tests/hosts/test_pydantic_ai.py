"""What is particular to Pydantic AI."""

import re
from dataclasses import replace
from datetime import date
from hashlib import sha256

import numpy
import pytest
from hosts.drivers.base import code_of, page_text
from hosts.drivers.pydantic_ai import provider_model
from hosts.scripts import PLACEHOLDER, SUMMARY, Plan, answer, call, reading, repeat_result
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    BinaryContent,
    DeferredToolRequests,
    DeferredToolResults,
    DocumentUrl,
    ImageUrl,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRetry,
    Tool,
    ToolReturn,
    UploadedFile,
    UserPromptPart,
)
from pydantic_ai.capabilities import ModelFallback, PrepareTools, ProcessHistory
from pydantic_ai.models.fallback import FallbackModel

from ctxfold import Context, Profile
from ctxfold.hosts.pydantic_ai import ContextCapability
from ctxfold.hosts.pydantic_ai.parts import LiveParts, PartViews
from ctxfold.scripted import HttpError, ScriptedModel
from ctxfold.sessions.values import meaning

SMALL = Profile(window=5_000)
PICTURE = BinaryContent(b"\x89PNG" + bytes(60), media_type="image/png")


class Page(BaseModel):
    text: str
    day: date


def read(page: str):
    """Read a page."""
    return Page(text=page_text(page), day=date(2027, 1, 1))


def reviewer(model, capability, tools=(read,), protocol="openai", **settings):
    client = provider_model(model.base_url, protocol)
    return Agent(client, tools=tools, capabilities=[capability], **settings)


def test_objects_and_files_are_the_same_after_a_reload():
    def draw():
        """Draw a chart."""
        return ["A chart.", PICTURE]

    plan = Plan(*reading(2), call("draw"), answer("Done."))
    with ScriptedModel(plan) as model:
        agent = reviewer(model, ContextCapability(":memory:"), [read, draw], "responses")
        result = agent.run_sync(["Look.", PICTURE])
    reloaded = ModelMessagesTypeAdapter.validate_json(result.all_messages_json())

    before, after = (PartViews(messages).views for messages in (result.all_messages(), reloaded))
    assert list(map(LiveParts().dump, before)) == list(map(LiveParts().dump, after))


def test_recall_gives_an_object_as_the_model_saw_it(tmp_path):
    capability = ContextCapability(tmp_path / "context.db", model=SMALL, session="review")
    with ScriptedModel(Plan(*reading(12), answer("Done.")), window=5_000) as model:
        reviewer(model, capability).run_sync("Go.")

    assert code_of("p0") not in model.requests[-1].text
    with Context(tmp_path / "context.db", session="review", model=SMALL, format="pydantic-ai") as c:
        assert c.recall(c.search(code_of("p0"))[0].ref) == model.requests[1].results[0].text


def test_unchanged_messages_are_the_same_objects_whatever_their_metadata():
    def measure():
        """Measure."""
        return ToolReturn("Three.", metadata=numpy.zeros(3))

    with ScriptedModel(Plan(call("measure"), answer("Done."))) as model:
        agent = reviewer(model, ContextCapability(":memory:"), [measure])
        messages = agent.run_sync("Go.").all_messages()
    with Context(":memory:", model=SMALL, format=LiveParts()) as context:
        history = PartViews(messages)
        request = context.prepare(history.views)
        sent = history.natives(request.messages, request.positions)

    assert list(map(id, sent)) == list(map(id, messages))


def test_system_prompts_retries_and_structured_output_survive_summaries():
    class Verdict(BaseModel):
        sound: bool

    def check():
        """Check."""
        raise ModelRetry("Not yet.")

    verdicts = [answer("It is sound."), call("final_result", sound=True)]
    plan = Plan(call("check"), call("read"), *reading(12), *verdicts)
    capability = ContextCapability(":memory:", model=SMALL, strategy="summary")
    with ScriptedModel(plan, window=5_000) as model:
        settings = {"output_type": Verdict, "system_prompt": "Be strict."}
        result = reviewer(model, capability, [read, check], **settings).run_sync("Judge.")

    assert result.output == Verdict(sound=True)
    assert all(r.status == 200 and "Be strict." in r.system for r in model.requests)
    assert SUMMARY in model.requests[-1].text
    assert result.usage.input_tokens == sum(request.prompt_tokens for request in model.requests)


def test_a_history_that_is_passed_on_keeps_its_conversation():
    capability = ContextCapability(":memory:")
    with ScriptedModel(Plan(answer("One."), answer("Two."))) as model:
        agent = reviewer(model, capability)
        first = agent.run_sync("Count.")
        agent.run_sync("More.", message_history=first.all_messages())

    assert capability.conversations.names() == [first.conversation_id]


def test_an_approved_call_is_still_checked_for_placeholders(tmp_path):
    written = []

    def write(text: str):
        """Write."""
        written.append(text)

    def copy(request):
        return call("write", text=re.search(PLACEHOLDER, request.text)[0])

    def worker():
        capability = ContextCapability(tmp_path / "context.db", model=SMALL)
        tools = [read, Tool(write, requires_approval=True)]
        return reviewer(model, capability, tools, output_type=[str, DeferredToolRequests])

    with ScriptedModel(Plan(*reading(12), copy, repeat_result)) as model:
        paused = worker().run_sync("Go.")
        approvals = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
        done = worker().run_sync(
            message_history=paused.all_messages(), deferred_tool_results=approvals
        )

    assert "was not run" in done.output
    assert written == []


def test_a_fallback_model_gets_a_request_for_its_own_window():
    capability = ContextCapability(":memory:", session="review")
    with ScriptedModel(Plan(HttpError(503, "down"), answer("Here."))) as model:
        fallback = ModelFallback(provider_model(model.base_url, "responses"))
        agent = Agent(provider_model(model.base_url), capabilities=[capability, fallback])

        assert agent.run_sync("Hello?").output == "Here."

    context = capability.conversations.open("review")
    assert context.profile.input == 2
    assert context.stats()["status"]["pending_calls"] == []


def test_run_stream_retries_an_overflow_and_stores_the_answer():
    capability = ContextCapability(":memory:", model=Profile(window=20_000), session="review")
    steps = [call("read", page=f"p{page}") for page in range(14)]
    with (
        ScriptedModel(Plan(*steps, answer("All read.")), window=4_000) as model,
        reviewer(model, capability).run_stream_sync("Go.") as result,
    ):
        assert "".join(result.stream_text(delta=True)) == "All read."

    assert any(request.status == 400 for request in model.requests)
    assert capability.conversations.open("review").history()[-1]["content"] == "All read."


def test_another_context_manager_draws_one_warning(caplog):
    trim = ProcessHistory(lambda messages: [messages[0], *messages[1:][-6:]])
    with ScriptedModel(Plan(*reading(8), answer("Done."))) as model:
        capabilities = [trim, ContextCapability(":memory:")]
        Agent(provider_model(model.base_url), tools=[read], capabilities=capabilities).run_sync(
            "Go."
        )

    assert caplog.text.count("another context manager") == 1


def test_hiding_our_tools_draws_one_warning(caplog):
    only_read = PrepareTools(lambda context, tools: [t for t in tools if t.name == "read"])
    with ScriptedModel(Plan(*reading(2), answer("Done."))) as model:
        capabilities = [only_read, ContextCapability(":memory:")]
        Agent(provider_model(model.base_url), tools=[read], capabilities=capabilities).run_sync(
            "Go."
        )

    assert caplog.text.count("hides or renames ctxfold's tools") == 1


def test_a_fallback_model_is_managed_for_its_smallest_window(caplog):
    capability = ContextCapability(":memory:", session="review")
    with ScriptedModel(Plan(answer("Here."))) as model:
        models = [provider_model(model.base_url, "responses", n) for n in ("gpt-6.2-sol", "gpt-4o")]
        Agent(FallbackModel(*models), capabilities=[capability]).run_sync("Hello?")

    profile = capability.conversations.open("review").profile
    assert (profile.name, profile.window, caplog.text) == ("gpt-6.2-sol", 128_000, "")


@pytest.mark.parametrize(
    "file",
    [
        replace(PICTURE, vendor_metadata={"detail": "low"}),
        BinaryContent(b"%PDF-1.7", media_type="application/pdf"),
        BinaryContent(b"RIFF", media_type="audio/wav"),
        ImageUrl("https://example.com/chart.png"),
        DocumentUrl("https://example.com/report", media_type="application/pdf"),
        UploadedFile("file-1", "openai"),
    ],
)
def test_a_stored_file_can_be_shown_again(file):
    format, views = LiveParts(), PartViews([ModelRequest([UserPromptPart(["Look.", file])])])
    (item,) = format.read(format.dump(views.views[0]))

    (request,) = views.natives([format.media_note("Again:", item)], [None])
    text, shown = request.parts[0].content
    assert text == "Again:"
    for field in ("kind", "data", "url", "file_id", "media_type", "identifier", "vendor_metadata"):
        assert getattr(shown, field, None) == getattr(file, field, None)


def test_a_picture_that_was_stored_without_its_bytes_is_the_same_message():
    views = PartViews([ModelRequest([UserPromptPart(["Look.", PICTURE])])]).views
    checksum = {"type": "image", "source": sha256(PICTURE.data).hexdigest()}
    stored = {"part_kind": "user-prompt", "content": "Look.", "other": [checksum]}

    assert meaning(LiveParts().dump(views[0])) == meaning(stored)
