import pytest
from support.dialects import DIALECTS


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """The location of an empty store."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "agent.db")


@pytest.fixture(params=list(DIALECTS))
def dialect(request):
    return DIALECTS[request.param]
