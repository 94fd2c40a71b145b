"""Runs each test through the pairs of a store and an interface in tests/pairs.py.

A test that uses `async_db` or `async_open_db` runs through every pair that has an async form, and
one that uses `db` or `open_db` through every pair that has a sync form. Any other test, and one
marked `by_url`, runs once on each store. A pair that is `core_only` runs the files in `CORE`,
unless ONCEWARD_TEST_STORES names its store.
"""

import os

import pytest

from tests.backends import backend_of
from tests.pairs import BY_URL, PAIRS, Url

CORE = {"test_cuts", "test_sql_past_execute", "test_transactions", "test_workflows"}


def form_of(fixtures):
    return "async" if "async_open_db" in fixtures else "sync" if "open_db" in fixtures else None


def pytest_generate_tests(metafunc):
    if "pair" not in metafunc.fixturenames:
        return
    form = form_of(metafunc.fixturenames)
    if form is None or metafunc.definition.get_closest_marker("by_url"):
        pairs = BY_URL
    else:
        everything = metafunc.definition.path.stem in CORE or os.environ.get("ONCEWARD_TEST_STORES")
        pairs = [p for p in PAIRS if form in p.forms and (everything or not p.core_only)]
    metafunc.parametrize("pair", pairs, ids=lambda pair: pair.name)


@pytest.fixture
def form(request):
    return form_of(request.fixturenames)


@pytest.fixture
def url(pair, new_database):
    return new_database(pair.store)


@pytest.fixture
def backend(pair, url):
    backend = backend_of(url)
    backend.name = pair.name
    backend.capabilities -= set(pair.lacks)
    return backend


@pytest.fixture
def open_db(pair):
    """`with open_db(url, **options) as db` is `Database(url, **options)` through the pair."""
    # An async test may prepare its data with `db`, which an async driver cannot give.
    return pair.open if "sync" in pair.forms else Url(pair.store).open


@pytest.fixture
def async_open_db(pair):
    return pair.async_open


@pytest.fixture
def db(open_db, url):
    with open_db(url) as database:
        database.migrate()
        yield database


@pytest.fixture
async def async_db(async_open_db, url):
    async with async_open_db(url) as database:
        await database.migrate()
        yield database
