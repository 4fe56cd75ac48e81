"""What the drivers share: the agent's tools, and the ways to run a turn."""

import asyncio
import random

INSTRUCTIONS = "You review a long report."
MODELS = {"openai": "deepseek-flash", "anthropic": "claude-sonnet-5-5", "responses": "gpt-6.2-sol"}
PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
WORDS = ["ledger", "harbour", "signal", "copper", "meadow", "lantern", "orbit", "thistle"]


def page_text(name):
    """About 250 tokens that no other page has."""
    rng = random.Random(name)
    lines = [" ".join(rng.choices(WORDS, k=12)) for _ in range(12)]
    lines.insert(6, f"The code of {name} is {code_of(name)}.")
    return "\n".join(lines)


def code_of(name):
    return f"zq{random.Random(name).getrandbits(48):012x}"


class BaseDriver:
    """A turn with no `conversation` gives the framework no id and saves nothing."""

    def __init__(self, base_url, protocol, folder, store=None, managed=True, **options):
        self.base_url, self.protocol, self.folder = base_url, protocol, folder
        self.written, self.streamed = [], []
        # Clients and their connections belong to the loop that first used them.
        self.loop = asyncio.new_event_loop()

        def read(page: str) -> str:
            """Read a page."""
            return page_text(page)

        def write(text: str) -> str:
            """Write the review."""
            self.written.append(text)
            return "written"

        def look():
            """Take a picture."""
            return self.picture(PICTURE)

        tools = [read, write, *([look] if options.pop("sees", False) else [])]
        self.conversations = None
        self.build(managed and (store or folder / "context.db"), tools, options)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.conversations:
            self.conversations.close()
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()

    def turn(self, prompt, conversation=None, mode="async"):
        """Return the agent's answer. The modes are sync, async, stream and astream."""
        asyncio.set_event_loop(self.loop)
        try:
            outcome = getattr(self, f"run_{mode}")(prompt, conversation)
            is_pending = asyncio.iscoroutine(outcome)
            return self.loop.run_until_complete(outcome) if is_pending else outcome
        finally:
            asyncio.set_event_loop(None)

    def at_once(self, turns):
        """Run each pair of prompt and conversation concurrently, and return the answers."""

        async def gather():
            return await asyncio.gather(*(self.run_async(*turn) for turn in turns))

        return self.loop.run_until_complete(gather())

    def stored_name(self, conversation):
        return conversation
