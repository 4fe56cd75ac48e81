"""The same small agent in each framework, on its real provider client and its own persistence."""

from importlib import import_module

FRAMEWORKS = ("langchain", "pydantic_ai", "openai_agents")


def driver_class(framework):
    return import_module(f"{__name__}.{framework}").Driver
