import pytest
from support.proxy import RawUpstream, running_proxy


@pytest.fixture(scope="module")
def _relay(tmp_path_factory):
    store = tmp_path_factory.mktemp("proxy") / "data/agents.db"
    with RawUpstream() as upstream, running_proxy(store, upstream.url) as proxy:
        yield upstream, proxy


@pytest.fixture
def upstream(_relay):
    """The tests of a module share one proxy before this upstream, since a start takes a second."""
    upstream, proxy = _relay
    for kept in (upstream.received, upstream.replies, proxy.report.warnings):
        kept.clear()
    return upstream


@pytest.fixture
def proxy(_relay, upstream):
    return _relay[1]
