"""CPU time of a step through each adapter, beside the framework's own manager when it edits.

    python benchmarks/adapters.py [langchain] [pydantic-ai] [openai-agents] [--sizes 2000 20000]

Our figure is everything that the adapter does for a step, a durable write to SQLite included: the
mean over the last 200 steps of the history, and over those of them that edit. The peers keep no
state and store nothing; theirs is taken on the same history after every 40 of those steps. No
model is called. Pydantic AI's manager is in the package pydantic-ai-harness.
"""

import argparse
import asyncio
import gc
import json
import os
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from histories import arrivals, generate
from timing import cpu

os.environ.update(
    LANGSMITH_TRACING="false", OPENAI_AGENTS_DISABLE_TRACING="1", PYDANTIC_AI_NO_BANNER="1"
)
STEPS = 200
PEER_EVERY = 40
SINGLE_STEPS = 1_000
"""Before the last so many steps, the history grows by 50 at a time, to save time."""
SUMMARY = "Goal, decisions, files touched, next steps. " * 10
OPTIONS = {"model": "deepseek-flash", "session": "bench", "summarize": lambda request: SUMMARY}
wait = asyncio.new_event_loop().run_until_complete


def median(work):
    return statistics.median([cpu(work) for _ in range(4)][1:])


def calls_of(message):
    for call in message.get("tool_calls", ()):
        yield call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])


def langchain(history, store, options):
    """Each of these returns the messages that each step adds, our step, and the peers' timer."""
    from langchain.agents import middleware as theirs
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.messages import AIMessage, convert_to_messages
    from langgraph.runtime import Runtime

    from ctxfold.hosts.langchain import ContextMiddleware

    model, ours = FakeListChatModel(responses=[SUMMARY]), ContextMiddleware(store, **options)
    reply = AIMessage("", tool_calls=[{"id": "next", "name": "read", "args": {}}])

    def through(middleware, messages):
        request = theirs.ModelRequest(
            model=model, messages=messages, tools=ours.tools, runtime=Runtime()
        )
        middleware.wrap_model_call(request, lambda request: theirs.ModelResponse([reply]))

    def peers(messages):
        clear = theirs.ContextEditingMiddleware(edits=[theirs.ClearToolUsesEdit(trigger=1_000)])
        summarise = theirs.SummarizationMiddleware(model, trigger=("tokens", 1_000))
        assert summarise.before_model({"messages": messages}, None)
        return {
            "ContextEditingMiddleware": median(lambda: through(clear, messages)),
            "SummarizationMiddleware": median(
                lambda: summarise.before_model({"messages": messages}, None)
            ),
        }

    batches = [convert_to_messages(batch) for batch in arrivals(history, "openai")]
    return batches, lambda messages: through(ours, messages), peers


def pydantic_ai(history, store, options):
    from pydantic_ai import Agent, RunContext, RunUsage
    from pydantic_ai import messages as native
    from pydantic_ai.capabilities import CompactionThreshold
    from pydantic_ai.models import ModelRequestContext, ModelRequestParameters
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai_harness import ClearToolResults

    from ctxfold.hosts.pydantic_ai import ContextCapability

    model = FunctionModel(lambda messages, info: native.ModelResponse([native.TextPart("Done.")]))
    ours, run = (
        ContextCapability(store, **options),
        RunContext(deps=None, model=model, usage=RunUsage()),
    )
    reply = native.ModelResponse([native.ToolCallPart("read", {})])
    tools = [tool.tool_def for tool in ours.get_toolset().tools.values()]

    def converted(batch):
        said, parts = [], []
        for message in batch:
            if message["role"] == "assistant":
                calls = [native.ToolCallPart(n, args, key) for key, n, args in calls_of(message)]
                said = [native.ModelResponse([native.TextPart(message["content"]), *calls])]
                names = {call.tool_call_id: call.tool_name for call in calls}
            elif key := message.get("tool_call_id"):
                parts.append(native.ToolReturnPart(names[key], message["content"], key))
            else:
                parts.append(native.UserPromptPart(message["content"]))
        return [*said, native.ModelRequest(parts)]

    async def step(messages):
        request = ModelRequestContext(
            model=model,
            messages=messages,
            model_settings=None,
            model_request_parameters=ModelRequestParameters(function_tools=tools),
        )
        request = await ours.prepare_model_request(run, request)
        await ours.after_model_request(run, request_context=request, response=reply)

    def peers(messages):
        spent = []

        class Timed(ClearToolResults):
            async def compact_history(self, *given, **named):
                start = time.process_time()
                result = await super().compact_history(*given, **named)
                spent.append((time.process_time() - start) * 1e3)
                assert result is not None
                return result

        agent = Agent(model, capabilities=[CompactionThreshold(tokens=1_000), Timed()])
        for _ in range(4):
            wait(agent.run("Go on.", message_history=messages))
        return {"ClearToolResults": statistics.median(spent[1:])}

    batches = [converted(batch) for batch in arrivals(history, "openai")]
    return batches, lambda messages: wait(step(messages)), peers


def openai_agents(history, store, options):
    from agents import Agent, Model, ModelResponse, ModelSettings, ModelTracing, Usage
    from agents.extensions.tool_output_trimmer import ToolOutputTrimmer
    from agents.run_config import CallModelData, ModelInputData
    from openai.types.responses import ResponseFunctionToolCall

    from ctxfold.hosts.openai_agents import manage_context

    call = ResponseFunctionToolCall(type="function_call", call_id="c", name="read", arguments="{}")
    reply = ModelResponse([call], Usage(), None)

    class Instant(Model):
        stream_response = None

        async def get_response(self, **request):
            return reply

    agent = manage_context(Agent(name="bench", model=Instant()), store, **options)
    others = (ModelSettings(), agent.tools, None, [], ModelTracing.DISABLED)

    def peers(items):
        data, trim = CallModelData(ModelInputData(items, None), agent, None), ToolOutputTrimmer()
        assert trim(data).input != items
        return {"ToolOutputTrimmer": median(lambda: trim(data))}

    def step(items):
        wait(agent.model.get_response(None, items, *others))

    return arrivals(history, "responses"), step, peers


def measure(framework, size, store):
    changes, messages, times, editing = [], [], [], []
    batches, step, peers = framework(generate(size), store, OPTIONS | {"on_event": changes.append})
    for number, batch in enumerate(batches[:-STEPS]):
        messages += batch
        if number % 50 == 0 or number >= len(batches) - SINGLE_STEPS:
            step(messages)
    gc.collect()
    theirs = defaultdict(list)
    for number, batch in enumerate(batches[-STEPS:], 1):
        messages += batch
        changes.clear()
        times.append(cpu(step, messages))
        editing += times[-1:] if changes else []
        if number % PEER_EVERY == 0:  # the two sides take turns, so that both see the same load
            for peer, spent in peers(messages).items():
                theirs[peer].append(spent)
    return statistics.mean(times), editing, {k: statistics.mean(v) for k, v in theirs.items()}


def main():
    frameworks = {f.__name__.replace("_", "-"): f for f in (langchain, pydantic_ai, openai_agents)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frameworks", nargs="*", default=list(frameworks))
    parser.add_argument("--sizes", nargs="+", type=int, default=[2_000, 20_000])
    parser.add_argument("--model", default=OPTIONS["model"], help="Claude's adds cache marks")
    arguments = parser.parse_args()
    OPTIONS["model"] = arguments.model
    for name in arguments.frameworks:
        for size in arguments.sizes:
            with tempfile.TemporaryDirectory() as folder:
                mean, editing, peers = measure(frameworks[name], size, Path(folder) / "bench.db")
            print(
                f"{name}, {size} messages: {mean:.2f} ms a step, "
                f"{statistics.mean(editing):.2f} ms in the {len(editing)} that edit"
            )
            for peer, spent in peers.items():
                print(
                    f"    {peer}: {spent:.2f} ms, of which ours is {mean / spent:.2f}", flush=True
                )


if __name__ == "__main__":
    main()
