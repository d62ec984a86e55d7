import pytest

import graphkiln as gk


@pytest.fixture(scope="session")
def client(server):
    with gk.Client(server.url, "") as connected:
        yield connected
