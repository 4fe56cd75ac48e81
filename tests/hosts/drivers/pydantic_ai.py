from hosts.drivers.base import INSTRUCTIONS, MODELS, BaseDriver
from openai import AsyncOpenAI
from pydantic_ai import Agent, BinaryContent, ModelMessagesTypeAdapter, UsageLimits
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.deepseek import DeepSeekProvider
from pydantic_ai.providers.openai import OpenAIProvider

from ctxfold.hosts.pydantic_ai import ContextCapability


def provider_model(base_url, protocol="openai", name=None):
    name = name or MODELS[protocol]
    if protocol == "anthropic":
        provider = AnthropicProvider(base_url=base_url, api_key="none")
        return AnthropicModel(name, provider=provider, settings={"max_tokens": 400})
    client = AsyncOpenAI(base_url=base_url, api_key="none", max_retries=0, timeout=600)
    if protocol == "responses":
        return OpenAIResponsesModel(name, provider=OpenAIProvider(openai_client=client))
    return OpenAIChatModel(name, provider=DeepSeekProvider(openai_client=client))


class Driver(BaseDriver):
    def build(self, store, tools, options):
        capabilities = [ContextCapability(store, **options)] if store else []
        self.conversations = store and capabilities[0].conversations
        model = provider_model(self.base_url, self.protocol)
        self.agent = Agent(model, instructions=INSTRUCTIONS, tools=tools, capabilities=capabilities)

    def picture(self, data):
        return BinaryContent(data, media_type="image/png")

    def run_sync(self, prompt, conversation):
        return self._save(self.agent.run_sync(prompt, **self._load(conversation)), conversation)

    async def run_async(self, prompt, conversation):
        return self._save(await self.agent.run(prompt, **self._load(conversation)), conversation)

    def run_stream(self, prompt, conversation):
        async def watch(context, events):
            async for event in events:
                self._show(event)

        result = self.agent.run_sync(prompt, event_stream_handler=watch, **self._load(conversation))
        return self._save(result, conversation)

    async def run_astream(self, prompt, conversation):
        async with self.agent.run_stream_events(prompt, **self._load(conversation)) as events:
            async for event in events:
                self._show(event)
        return self._save(event.result, conversation)

    def saved(self, conversation):
        messages = self._load(conversation)["message_history"]
        return [str(getattr(part, "content", "")) for m in messages for part in m.parts]

    def _show(self, event):
        if event.event_kind == "part_start" and event.part.part_kind == "text":
            self.streamed.append(event.part.content)
        elif event.event_kind == "part_delta" and event.delta.part_delta_kind == "text":
            self.streamed.append(event.delta.content_delta)

    def _load(self, conversation):
        file = self.folder / f"{conversation}.json"
        saved = ModelMessagesTypeAdapter.validate_json(file.read_bytes()) if file.exists() else None
        limits = UsageLimits(request_limit=None)
        return {"message_history": saved, "conversation_id": conversation, "usage_limits": limits}

    def _save(self, result, conversation):
        if conversation:
            draft = self.folder / f"{conversation}.new"
            draft.write_bytes(result.all_messages_json())
            draft.replace(draft.with_suffix(".json"))
        return result.output
