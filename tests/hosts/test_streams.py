"""A reader who leaves in the middle of a stream leaves no call pending."""

import asyncio
import threading
from contextlib import aclosing

import pytest
from agents import Runner, SQLiteSession
from hosts.drivers import FRAMEWORKS, driver_class
from hosts.scripts import Plan

from ctxfold.scripted import Reply, ScriptedModel


async def langchain(agent):
    thread = {"configurable": {"thread_id": "review"}}
    stream = agent.astream({"messages": ["Go."]}, thread, stream_mode="messages")
    async with aclosing(stream):
        await anext(stream)


async def pydantic_ai(agent):
    async with agent.run_stream("Go.", conversation_id="review") as result:
        await anext(result.stream_text(debounce_by=None))


async def openai_agents(agent):
    result = Runner.run_streamed(agent, "Go.", session=SQLiteSession("review"))
    async for event in result.stream_events():
        if event.type == "raw_response_event":
            result.cancel()


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_stream_that_is_left_has_no_pending_call(framework, tmp_path):
    released = threading.Event()

    def stall(request, number):
        if number == 2:
            released.wait(120)

    async def leave():
        await globals()[framework](driver.agent)
        context = driver.conversations.open(driver.stored_name("review"))
        async with asyncio.timeout(60):  # a framework may wind down in the background
            while context.stats()["status"]["pending_calls"]:
                await asyncio.sleep(0.02)
        return context.search("Go.")

    with (
        ScriptedModel(Plan(Reply(text="Word. " * 200)), before_event=stall) as model,
        driver_class(framework)(model.base_url, "openai", tmp_path) as driver,
    ):
        try:
            assert driver.loop.run_until_complete(leave())
        finally:
            released.set()
