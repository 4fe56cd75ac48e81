"""What is particular to LangChain."""

import asyncio
from typing import Annotated

import numpy
import pytest
from hosts.drivers.base import code_of, page_text
from hosts.drivers.langchain import chat_model
from hosts.scripts import Plan, answer, asks_for_summary, call, read, reading, repeat_result
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    HumanInTheLoopMiddleware,
    SummarizationMiddleware,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.types import Command
from pydantic import BaseModel

from ctxfold import Context, ContextError, Profile
from ctxfold.hosts.langchain import ContextMiddleware
from ctxfold.hosts.langchain.messages import LiveMessages, MessageViews
from ctxfold.scripted import ScriptedModel

SMALL = Profile(window=5_000)
THREAD = {"configurable": {"thread_id": "review"}}


@tool("read", response_format="content_and_artifact")
def read_tool(page: str):
    """Read a page."""
    return page_text(page), numpy.zeros(3)


def ask(agent, *messages, config=None):
    return agent.invoke({"messages": list(messages)}, config)["messages"]


def test_with_no_thread_a_conversation_goes_on_in_its_own_session():
    middleware, opening = ContextMiddleware(":memory:"), HumanMessage("Hello.", id="1")
    search = call("search_history", query="The code of")
    plan = Plan(read("mine"), answer("A"), answer("B"), search, repeat_result)
    with ScriptedModel(plan) as model:
        agent = create_agent(chat_model(model.base_url), [read_tool], middleware=[middleware])
        first = ask(agent, opening)
        ask(agent, opening)
        found = ask(agent, *first, "Search.")[-1].text

    assert code_of("mine") in found
    assert len(middleware.conversations.names()) == 2
    assert not any(middleware.conversations.names()[0] in str(r.body) for r in model.requests)


def test_a_client_that_resends_bare_messages_stays_in_its_thread(tmp_path):
    middleware = ContextMiddleware(tmp_path / "context.db")
    with ScriptedModel(Plan(answer("One."), answer("Two."))) as model:
        agent = create_agent(chat_model(model.base_url), middleware=[middleware])
        ask(agent, ("user", "Count."), config=THREAD)
        ask(agent, ("user", "Count."), ("assistant", "One."), ("user", "More."), config=THREAD)

    with Context(tmp_path / "context.db", session="review", model=SMALL, format="langchain") as c:
        assert [message["content"] for message in c.history()] == [
            "Count.",
            "One.",
            "More.",
            "Two.",
        ]
        assert c.recall("m0002") == "One."


def test_a_sub_agent_has_a_session_of_its_own():
    middleware = ContextMiddleware(":memory:")
    search = call("search_history", query="confidential")
    plan = Plan(call("delegate", job="Look."), search, repeat_result, repeat_result)
    with ScriptedModel(plan) as model:
        helper = create_agent(chat_model(model.base_url), middleware=[middleware])

        @tool
        def delegate(job: str):
            """Hand a job to a helper."""
            return ask(helper, job)[-1].text

        agent = create_agent(chat_model(model.base_url), [delegate], middleware=[middleware])
        said = ask(agent, "This is confidential.", config=THREAD)[-1].text

    assert said.startswith("Nothing matches")
    assert middleware.conversations.names() == ["review", "review/tools"]


def test_a_call_that_waited_for_approval_runs_on_another_worker(tmp_path):
    saver = InMemorySaver()

    def worker():
        approval = HumanInTheLoopMiddleware({"recall": True})
        middleware = [approval, ContextMiddleware(tmp_path / "context.db")]
        return create_agent(chat_model(model.base_url), middleware=middleware, checkpointer=saver)

    with ScriptedModel(Plan(call("recall", ref="m0001"), repeat_result)) as model:
        assert "__interrupt__" in worker().invoke({"messages": ["Remember me."]}, THREAD)
        state = worker().invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)

    assert "Remember me." in state["messages"][-1].text


def test_refs_are_those_of_the_request_that_other_middleware_made():
    @wrap_model_call
    def add_example(request, handler):
        return handler(request.override(messages=[HumanMessage("An example."), *request.messages]))

    middleware = [add_example, ContextMiddleware(":memory:")]
    with ScriptedModel(Plan(call("recall", ref="m0001"), repeat_result)) as model:
        agent = create_agent(chat_model(model.base_url), middleware=middleware)

        assert "An example." in ask(agent, "Go.")[-1].text


def test_a_structured_answer_survives_summaries():
    class Verdict(BaseModel):
        sound: bool

    middleware = ContextMiddleware(":memory:", model=SMALL, strategy="summary")
    with ScriptedModel(Plan(*reading(12), call("Verdict", sound=True)), window=5_000) as model:
        agent = create_agent(
            chat_model(model.base_url),
            [read_tool],
            middleware=[middleware],
            response_format=ToolStrategy(Verdict),
        )
        state = agent.invoke({"messages": ["Judge."]})

    assert state["structured_response"] == Verdict(sound=True)
    assert next(filter(asks_for_summary, model.requests)).body.get("tool_choice") is None


def test_a_broken_history_is_repaired_in_the_request_only():
    lost = AIMessage("", tool_calls=[{"name": "read", "args": {"page": "p1"}, "id": "lost"}])
    given = [HumanMessage("Go."), lost, HumanMessage("Hello?"), ToolMessage("?", tool_call_id="x")]
    with ScriptedModel(Plan(answer("Yes."))) as model:
        middleware = [ContextMiddleware(":memory:")]
        messages = ask(create_agent(chat_model(model.base_url), middleware=middleware), *given)

    assert [result.id for result in model.requests[0].results] == ["lost"]
    assert messages[:-1] == given


def test_unchanged_messages_are_the_same_objects_and_mutation_is_seen():
    image = {"type": "image", "base64": "A" * 400_000, "mime_type": "image/png"}
    messages = [HumanMessage(["Look.", image]), AIMessage([{"type": "text", "text": "A cat."}])]
    with Context(":memory:", model=SMALL, format=LiveMessages()) as context:
        history = MessageViews(messages)
        request = context.prepare(history.views)
        sent = history.natives(request.messages, request.positions)
        messages[1].content[0]["text"] = "A dog."
        context.prepare(MessageViews(messages).views)

        assert list(map(id, sent)) == list(map(id, messages))
        assert context.recall("m0002") == "A dog."


def test_the_frameworks_window_serves_for_a_model_that_is_not_known():
    middleware = ContextMiddleware(":memory:")
    with ScriptedModel(Plan(answer("Hi."))) as model:
        local = chat_model(model.base_url, model="my-own", profile={"max_input_tokens": 9_000})
        ask(create_agent(local, middleware=[middleware]), "Hello.", config=THREAD)

    assert middleware.conversations.open("review").profile.window == 9_000


@pytest.mark.parametrize(
    ("settings", "tools", "cause"),
    [
        ({"use_previous_response_id": True}, [], "provider holds the history"),
        ({}, [read_tool.model_copy(update={"name": "recall"})], "tool named 'recall'"),
    ],
)
def test_what_cannot_work_is_refused_before_any_request(settings, tools, cause):
    with ScriptedModel(Plan()) as model, pytest.raises(ContextError, match=cause):
        client = chat_model(model.base_url, **settings)
        ask(create_agent(client, tools, middleware=[ContextMiddleware(":memory:")]), "Hello.")


def test_our_tools_are_offered_even_if_other_middleware_selects_tools():
    @wrap_model_call
    def select(request, handler):
        return handler(request.override(tools=[read_tool]))

    with ScriptedModel(Plan(call("recall", ref="m0001"), repeat_result)) as model:
        middleware = [select, ContextMiddleware(":memory:")]
        agent = create_agent(chat_model(model.base_url), [read_tool], middleware=middleware)

        assert "Remember me." in ask(agent, "Remember me.")[-1].text
    assert "recall" in model.requests[0].tool_names


class Notebook(BaseModel):
    turns: Annotated[list, add_messages]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_graph_that_is_built_by_hand_is_managed(is_async):
    context = ContextMiddleware(":memory:", model=SMALL)
    plan = Plan(*reading(14), call("search_history", query="code of p0 is"), repeat_result)
    with ScriptedModel(plan, window=SMALL.window) as model:
        bound = context.bind_tools(chat_model(model.base_url), [read_tool], temperature=0)
        think = (lambda state: [("system", "Be strict."), *state.turns]) | bound
        graph = StateGraph(Notebook)
        graph.add_node("model", think | (lambda reply: {"turns": [reply]}))
        graph.add_node("tools", context.tool_node([read_tool], messages_key="turns"))
        graph.add_edge(START, "model").add_edge("tools", "model")
        graph.add_conditional_edges("model", lambda s: "tools" if s.turns[-1].tool_calls else END)
        agent, given = graph.compile(), ({"turns": ["Go."]}, THREAD)
        turns = (asyncio.run(agent.ainvoke(*given)) if is_async else agent.invoke(*given))["turns"]

    assert code_of("p0") in turns[-1].text
    assert turns[2].text == page_text("p0") and page_text("p0") not in model.requests[-2].text
    assert all(r.status == 200 and r.body["temperature"] == 0 for r in model.requests)
    assert all("Be strict." in r.system and "recall" in r.system for r in model.requests)
    assert context.conversations.names() == ["review"]


def test_a_bound_model_answers_outside_a_graph():
    context = ContextMiddleware(":memory:")
    with ScriptedModel(Plan(answer("Hi."))) as model:
        assert context.bind_tools(chat_model(model.base_url)).invoke("Hello.").text == "Hi."
        with pytest.raises(ContextError, match="the chat model itself"):
            context.bind_tools(chat_model(model.base_url).bind_tools([read_tool]))


def sent_for(messages):
    with Context(":memory:", model=SMALL, format=LiveMessages()) as context:
        views = MessageViews(messages)
        request = context.prepare(views.views)
        return views.natives(request.messages, request.positions), request


def test_a_computer_call_and_its_screenshot_stay_or_leave_together():
    messages = [HumanMessage("Buy it.")]
    for step in range(12):
        action = {"type": "computer_call", "call_id": f"c{step}", "action": {"type": "screenshot"}}
        shot = f"data:image/png;base64,{str(step) * 40_000}"
        kind = {"type": "computer_call_output"}
        messages += [
            AIMessage([action]),
            ToolMessage(shot, tool_call_id=f"c{step}", additional_kwargs=kind),
        ]
    sent, request = sent_for(messages)
    results = [message for message in sent if message.type == "tool"]

    assert request.repairs == ()
    assert 0 < len(results) < 12 and sent[-1] is messages[-1]
    assert all(result in messages for result in results)
    assert len(results) == sum(message.type == "ai" for message in sent)


def test_a_custom_tools_result_is_shortened_in_its_own_block():
    block = {"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "SELECT *"}
    reply = AIMessage([block], tool_calls=[{"name": "sql", "args": {}, "id": "c"}])
    rows = "\n".join(page_text(f"p{page}") for page in range(60))
    result = ToolMessage([{"type": "custom_tool_call_output", "output": rows}], tool_call_id="c")

    (shortened,) = sent_for([HumanMessage("Go."), reply, result])[0][-1].content
    assert shortened["type"] == "custom_tool_call_output"
    assert "[ctxfold" in shortened["output"] and len(shortened["output"]) < len(rows) / 2


@pytest.mark.parametrize("kind", ["summaries", "edits"])
def test_another_context_manager_draws_one_warning(kind, caplog):
    plan = Plan(*reading(12), answer("Done."))
    with ScriptedModel(lambda r: plan(r) if r.tool_names else answer("A summary.")) as model:
        client = chat_model(model.base_url)
        other = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1_000)])
        if kind == "summaries":
            other = SummarizationMiddleware(client, trigger=("messages", 12), keep=("messages", 4))
        middleware = [other, ContextMiddleware(":memory:")]
        ask(create_agent(client, [read_tool], middleware=middleware), "Go.", config=THREAD)

    assert caplog.text.count("another context manager") == 1
