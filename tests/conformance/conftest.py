import pytest


@pytest.fixture
def url(any_url):
    return any_url
