from base64 import b64encode
from contextlib import asynccontextmanager, contextmanager

from hosts.drivers.base import INSTRUCTIONS, MODELS, BaseDriver
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from ctxfold.hosts.langchain import ContextMiddleware


def chat_model(base_url, protocol="openai", **settings):
    settings = {
        "model": MODELS[protocol],
        "api_key": "none",
        "max_retries": 0,
        "timeout": 600,
        **settings,
    }
    if protocol == "anthropic":
        return ChatAnthropic(base_url=base_url, **{"max_tokens": 400, **settings})
    if protocol == "responses":
        return ChatOpenAI(base_url=base_url, use_responses_api=True, **settings)
    return ChatOpenAI(base_url=base_url, stream_usage=True, **settings)


class Driver(BaseDriver):
    def build(self, store, tools, options):
        middleware = [ContextMiddleware(store, **options)] if store else []
        self.conversations = store and middleware[0].conversations
        model = chat_model(self.base_url, self.protocol)
        self.agent = create_agent(model, tools, system_prompt=INSTRUCTIONS, middleware=middleware)

    def picture(self, data):
        return [{"type": "image", "base64": b64encode(data).decode(), "mime_type": "image/png"}]

    def run_sync(self, prompt, conversation):
        with self._saving(conversation) as agent:
            state = agent.invoke(_input(prompt), **_settings(conversation))
        return state["messages"][-1].text

    async def run_async(self, prompt, conversation):
        async with self._asaving(conversation) as agent:
            state = await agent.ainvoke(_input(prompt), **_settings(conversation))
        return state["messages"][-1].text

    def run_stream(self, prompt, conversation):
        with self._saving(conversation) as agent:
            for kind, data in agent.stream(
                _input(prompt), stream_mode=["messages", "values"], **_settings(conversation)
            ):
                if kind == "values":
                    last = data["messages"][-1]
                elif isinstance(data[0], AIMessage):
                    self.streamed.append(data[0].text)
        return last.text

    async def run_astream(self, prompt, conversation):
        async with self._asaving(conversation) as agent:
            async for event in agent.astream_events(_input(prompt), **_settings(conversation)):
                if event["event"] == "on_chat_model_stream":
                    self.streamed.append(event["data"]["chunk"].text)
        return event["data"]["output"]["messages"][-1].text

    def saved(self, conversation):
        with self._saving(conversation) as agent:
            state = agent.get_state(_settings(conversation)["config"])
        return [message.text for message in state.values["messages"]]

    @contextmanager
    def _saving(self, conversation):
        if conversation is None:
            yield self.agent
            return
        with SqliteSaver.from_conn_string(str(self.folder / f"{conversation}.db")) as saver:
            yield self.agent.copy({"checkpointer": saver})

    @asynccontextmanager
    async def _asaving(self, conversation):
        if conversation is None:
            yield self.agent
            return
        path = str(self.folder / f"{conversation}.db")
        async with AsyncSqliteSaver.from_conn_string(path) as saver:
            yield self.agent.copy({"checkpointer": saver})


def _input(prompt):
    return {"messages": [{"role": "user", "content": prompt}]}


def _settings(conversation):
    if conversation is None:
        return {}
    config = {"configurable": {"thread_id": conversation}, "recursion_limit": 1_000}
    return {"config": config, "durability": "exit"}
