"""Keeps every test on this machine: no telemetry, and no real key within reach."""

import logging
import os

import pytest
from support.browser import page  # noqa: F401
from support.dialects import DIALECTS
from support.postgres import postgres_server, postgres_url  # noqa: F401

os.environ.update(
    DO_NOT_TRACK="1",
    DSH_TELEMETRY_DISABLED="1",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    AWS_EC2_METADATA_DISABLED="true",
    PYDANTIC_AI_NO_BANNER="1",
    OPENBLAS_NUM_THREADS="1",
    NO_PROXY="127.0.0.1,localhost",
)
for provider in ("ANTHROPIC", "DEEPSEEK", "OPENAI"):
    os.environ[f"{provider}_API_KEY"] = "not-a-key"
    # A client that a test forgot to point at its own server finds a closed loopback port.
    os.environ[f"{provider}_BASE_URL"] = "http://127.0.0.1:9"


@pytest.fixture(autouse=True)
def logging_stays_on():
    """The commands `wrap`, `proxy` and `bench` quieten their process, which here is ours.

    A shared fixture may have run one before this, so the levels are set and not put back.
    """
    logging.disable(logging.NOTSET)
    logging.getLogger().setLevel(logging.WARNING)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """The location of an empty store."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "agent.db")


@pytest.fixture(params=list(DIALECTS))
def dialect(request):
    return DIALECTS[request.param]
