import pytest


@pytest.fixture
def server(server_of):
    return server_of("mongodb")


@pytest.fixture
def url(server):
    url = server.create_database()
    yield url
    server.drop_database(url)


@pytest.fixture
def fail(server):
    """Makes the server fail the next `times` commands of that name, or all until it is off."""

    def fail(command, times=None, **data):
        mode = {"times": times} if times else "alwaysOn"
        data["failCommands"] = [command]
        server.client.admin.command("configureFailPoint", "failCommand", mode=mode, data=data)

    return fail
