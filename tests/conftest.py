import pytest

from tests.support.servers import Redis, Server

pytest.register_assert_rewrite("tests.service.calls")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server with default settings and a disk cache. `server.http` is a client for it, and `server.url` its URL."""
    with Server(tmp_path_factory.mktemp("server"), workers=2) as running:
        yield running


@pytest.fixture
def redis_server(tmp_path):
    with Redis(tmp_path) as running:
        yield running
