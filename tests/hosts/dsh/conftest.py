import pytest
from support.dsh import Dsh


@pytest.fixture
def dsh(tmp_path):
    # Spaces and non-ASCII letters are in many users' paths.
    harness = Dsh(tmp_path / "my agent 代理")
    with harness.model:
        yield harness
        harness.verify()
