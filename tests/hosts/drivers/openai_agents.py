from base64 import b64encode
from contextlib import closing, contextmanager

from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    SQLiteSession,
    ToolOutputImage,
    function_tool,
)
from hosts.drivers.base import INSTRUCTIONS, MODELS, BaseDriver
from openai import AsyncOpenAI

from ctxfold.hosts.openai_agents import manage_context, session_name


def sdk_model(base_url, protocol="responses"):
    client = AsyncOpenAI(base_url=base_url, api_key="none", max_retries=0, timeout=600)
    kind = OpenAIResponsesModel if protocol == "responses" else OpenAIChatCompletionsModel
    return kind(MODELS[protocol], client)


class Driver(BaseDriver):
    def build(self, store, tools, options):
        self.agent = Agent(
            name="reviewer",
            instructions=INSTRUCTIONS,
            model=sdk_model(self.base_url, self.protocol),
            model_settings=ModelSettings(include_usage=self.protocol == "openai" or None),
            tools=[*map(function_tool, tools)],
        )
        if store:
            self.conversations = manage_context(self.agent, store, **options).model.conversations

    def picture(self, data):
        return ToolOutputImage(image_url=f"data:image/png;base64,{b64encode(data).decode()}")

    def run_sync(self, prompt, conversation):
        with self._session(conversation) as session:
            return Runner.run_sync(self.agent, prompt, session=session, max_turns=500).final_output

    async def run_async(self, prompt, conversation):
        with self._session(conversation) as session:
            result = await Runner.run(self.agent, prompt, session=session, max_turns=500)
        return result.final_output

    async def run_astream(self, prompt, conversation):
        with self._session(conversation) as session:
            result = Runner.run_streamed(self.agent, prompt, session=session, max_turns=500)
            async for event in result.stream_events():
                if event.type == "raw_response_event":
                    assert event.data.type not in ("error", "response.failed")
                    if event.data.type == "response.output_text.delta":
                        self.streamed.append(event.data.delta)
        return result.final_output

    run_stream = run_astream  # the SDK streams only asynchronously

    def saved(self, conversation):
        with self._session(conversation) as session:
            items = self.loop.run_until_complete(session.get_items())
        return [str(item.get("output") or item.get("content") or "") for item in items]

    def stored_name(self, conversation):
        return session_name(conversation)

    @contextmanager
    def _session(self, conversation):
        if conversation is None:
            yield None
            return
        with closing(SQLiteSession(conversation, self.folder / f"{conversation}.db")) as session:
            yield session
