"""`join(connection).once` on each kind of connection: the driver's, SQLAlchemy's and Django's."""

from decimal import Decimal

import pytest

import onceward
from onceward import join
from tests.conformance._async.lenders import AsyncLenders
from tests.support import count, deliver


@pytest.fixture
def lenders(async_db, pair, backend):
    backend.create("orders")
    return AsyncLenders(async_db, pair, backend)


async def place(connection, number):
    await AsyncLenders.insert(connection, number)
    await join(connection).enqueue("events", number)
    return number, Decimal("9.90")


async def place_and_fail(connection, number):
    await place(connection, number)
    raise KeyError


async def test_a_repeat_gets_the_first_result_unless_the_first_rolled_back(
    lenders, async_db, backend, url
):
    with pytest.raises(ZeroDivisionError):
        async with lenders.transaction() as connection:
            await join(connection).once("a", place, 1)
            1 / 0  # noqa: B018
    for _ in range(2):
        async with lenders.transaction() as connection:
            for _ in range(2):
                assert await join(connection).once("a", place, 2) == (2, Decimal("9.90"))
            with pytest.raises(onceward.KeyReused):
                await join(connection).once("a", place, 3)
    assert (backend.values("orders"), count(url, "onceward_messages")) == ([2], 1)

    # The keys are those of `once=`, in both directions.
    assert await async_db.run(place, 2, once="a") == (2, Decimal("9.90"))
    calls = []

    def note(_, text):
        calls.append(text)
        return text

    await async_db.run(note, "first", once="b", fingerprint=7)
    async with lenders.transaction() as connection:
        assert await join(connection).once("b", note, "second", fingerprint=7) == "first"
    assert calls == ["first"]


async def test_a_caught_error_leaves_neither_the_key_nor_half_of_the_work(lenders, backend, url):
    async def unstorable(connection, number):
        await place(connection, number)
        return object()

    async def outer(connection):
        with pytest.raises(KeyError):
            await join(connection).once("inner", place_and_fail, 3)
        await place_and_fail(connection, 4)

    async def request():
        async with lenders.transaction() as connection:
            await lenders.insert(connection, 0)
            with pytest.raises(KeyError):
                await join(connection).once("a", place_and_fail, 1)
            with pytest.raises(onceward.InvalidMessage):
                await join(connection).once("a", unstorable, 2)
            with pytest.raises(KeyError):
                await join(connection).once("a", outer)

    if "savepoints" in backend.capabilities:
        await request()
        kept = [0]
    else:
        with pytest.raises(Exception, match="NoSuchTransaction"):
            await request()
        kept = []
    assert (backend.values("orders"), count(url, "onceward_once")) == (kept, 0)
    async with lenders.transaction() as connection:
        await join(connection).once("a", place, 5)
    assert (backend.values("orders"), count(url, "onceward_messages")) == ([*kept, 5], 1)


@pytest.mark.by_url
async def test_a_worker_prunes_expired_keys_and_mistakes_are_named(lenders, backend, url):
    async with lenders.transaction() as connection:
        await join(connection).once("kept", place, 1)
        await join(connection).once("brief", place, 2, once_retention=1e-6)
        with pytest.raises(onceward.ConfigurationError, match=r"place\(connection, \*args\)"):
            await join(connection).once("c", place, connection, 3)
        with pytest.raises(onceward.InvalidMessage, match="once key"):
            await join(connection).once(None, place, 3)
    deliver(url)
    assert backend.rows("onceward_once", "key") == [("kept",)]


async def test_work_after_a_swallowed_rollback_never_commits_without_its_key(lenders, backend, url):
    """As when the function catches a deadlock, which on MySQL rolls the transaction back."""
    backend.needs("sql")

    async def goes_on(connection):
        await lenders.execute(connection, "rollback")
        await lenders.execute(connection, "begin" + " transaction" * ("mssql" in backend.name))
        await lenders.insert(connection, 1)

    caught = []
    try:
        async with lenders.transaction() as connection:
            try:
                await join(connection).once("a", goes_on)
            except onceward.TransactionEnded as error:
                caught.append(error)
    except Exception:  # An ORM refuses to commit.
        pass
    assert len(caught) == 1
    assert (backend.values("orders"), count(url, "onceward_once")) == ([], 0)


async def test_inside_a_transaction_of_ours_its_messages_are_undone_too(lenders, async_db, backend):
    backend.needs("savepoint statements")

    async def work(tx):
        async def fails(connection):
            tx.enqueue("audit", "undone")
            await place_and_fail(connection, 1)

        with pytest.raises(KeyError):
            await join(lenders.within(tx)).once("a", fails)
        await join(lenders.within(tx)).once("a", place, 2)

    await async_db.run(work)
    assert (backend.values("orders"), backend.count("onceward_messages")) == ([2], 1)
