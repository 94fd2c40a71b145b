import pytest

from tests.backends import backend_of


@pytest.fixture
def server(server_of):
    return server_of("mysql")


@pytest.fixture
def url(server):
    """A new database with an empty table `orders`."""
    url = server.create_database()
    backend_of(url).create("orders", unique=True)
    yield url
    server.drop_database(url)
