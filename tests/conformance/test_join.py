"""`join` puts messages in the application's own transaction, through every kind of connection."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import asyncpg
import psycopg
import psycopg2
import psycopg2.extras
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import onceward
from onceward import join
from tests.support import count, deliver

PAYLOADS = [{"n": 1, "text": "100% 'quoted' $1 :name"}, b"\0bytes", None]


def prepared(request, driver, migrate=True):
    if "sqlite" in driver:
        url = f"sqlite:///{request.getfixturevalue('tmp_path')}/test.db"
    else:
        url = request.getfixturevalue("postgres_url")
    if migrate:
        with onceward.Database(url) as db:
            db.migrate()
    return url


def engine_url(url, driver):
    return url.replace("://", f"+{driver.partition('+')[2]}://", 1)


def connect(url, driver, autocommit=False):
    if driver == "sqlite3":
        connection = sqlite3.connect(url[10:], isolation_level=None if autocommit else "")
        connection.row_factory = lambda cursor, row: {"unusual": row}
    elif driver == "psycopg":
        connection = psycopg.connect(url, autocommit=autocommit, row_factory=dict_row)
    elif driver == "psycopg2":
        connection = psycopg2.connect(url, cursor_factory=psycopg2.extras.RealDictCursor)
        connection.autocommit = autocommit
    else:
        options = {"isolation_level": "AUTOCOMMIT"} if autocommit else {}
        engine = sqlalchemy.create_engine(
            engine_url(url, driver), poolclass=sqlalchemy.NullPool, **options
        )
        connection = engine.connect() if driver.startswith("core") else Session(engine)
    return closing(connection)


SYNC = pytest.mark.parametrize(
    "driver",
    [
        "sqlite3",
        "psycopg",
        "psycopg2",
        "orm+pysqlite",
        "orm+psycopg",
        "orm+psycopg2",
        "core+psycopg",
    ],
)


@SYNC
def test_messages_commit_and_roll_back_with_the_application(request, driver):
    url = prepared(request, driver)
    with connect(url, driver) as connection:
        join(connection).enqueue("events", "rolled back", key="a")
        connection.rollback()
        joined = join(connection)
        ids = [joined.enqueue("events", PAYLOADS[0], key="a", headers={"h": "%s"})]
        ids += joined.enqueue_many("events", PAYLOADS, key="a")
        joined.enqueue_many("events", [1, 2], delay=3600)
        assert count(url, "onceward_messages") == 0
        connection.commit()
    assert [(m.id, m.payload) for m in deliver(url)] == list(
        zip(ids, PAYLOADS[:1] + PAYLOADS, strict=True)
    )
    assert count(url, "onceward_delayed") == 2


@SYNC
def test_a_once_key_commits_and_rolls_back_with_the_application(request, driver):
    def send(connection, payload):
        join(connection).enqueue("events", payload)
        return 1 / payload

    url = prepared(request, driver)
    with connect(url, driver) as connection:
        join(connection).once("key", send, 1)
        connection.rollback()
        with pytest.raises(ZeroDivisionError):
            join(connection).once("key", send, 0)
        for _ in range(2):
            assert join(connection).once("key", send, 2) == 0.5
            connection.commit()
    assert [message.payload for message in deliver(url)] == [2]


@pytest.mark.parametrize("driver", ["asyncpg", "core+asyncpg"])
async def test_a_time_out_that_is_caught_frees_the_once_key(request, driver):
    async def send(connection, payload):
        await join(connection).enqueue("events", payload)
        if payload == "slow":
            limit.reschedule(0)
            await asyncio.Event().wait()
        return payload

    url = prepared(request, driver)
    if driver == "asyncpg":
        connection = await asyncpg.connect(url)
        begin = connection.transaction
    else:
        engine = create_async_engine(engine_url(url, driver), poolclass=sqlalchemy.NullPool)
        connection = await engine.connect()
        begin = connection.begin
    async with begin():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit:
                await join(connection).once("key", send, "slow", fingerprint=1)
    for payload in "first", "second":
        async with begin():
            assert await join(connection).once("key", send, payload, fingerprint=1) == "first"
    await connection.close()
    assert [message.payload for message in deliver(url)] == ["first"]


@SYNC
def test_a_connection_with_no_transaction_is_refused(request, driver):
    with (
        connect(prepared(request, driver), driver, autocommit=True) as connection,
        pytest.raises(onceward.TransactionError, match="no transaction to join"),
    ):
        join(connection)


@SYNC
def test_an_unmigrated_database_is_named(request, driver):
    with (
        connect(prepared(request, driver, migrate=False), driver) as connection,
        pytest.raises(onceward.SchemaError, match="migrate"),
    ):
        join(connection).enqueue("events", 1)


@pytest.mark.parametrize("driver", ["asyncpg", "psycopg"])
async def test_async_drivers_join(request, driver):
    url = prepared(request, driver)
    if driver == "asyncpg":
        pool = await asyncpg.create_pool(url, min_size=1)
        connection = await pool.acquire()
    else:
        connection = await psycopg.AsyncConnection.connect(url, autocommit=True)
    with pytest.raises(onceward.TransactionError, match="no transaction"):
        join(connection)
    with pytest.raises(KeyError):
        async with connection.transaction():
            await join(connection).enqueue("events", "rolled back")
            raise KeyError
    async with connection.transaction():
        joined = join(connection)
        await joined.enqueue_many("events", PAYLOADS, key="a")
        await joined.enqueue("events", 1, delay=3600)
    with pytest.raises(onceward.TransactionError, match="no transaction"):
        await joined.enqueue("events", "too late")
    await connection.close()
    assert [message.payload for message in deliver(url)] == PAYLOADS


@pytest.mark.parametrize("driver", ["orm+asyncpg", "orm+psycopg", "orm+aiosqlite"])
async def test_async_sessions_join(request, driver):
    url = prepared(request, driver)
    engine = create_async_engine(engine_url(url, driver))
    async with AsyncSession(engine) as session:
        await join(session).enqueue("events", "rolled back")
        await session.rollback()
        await join(session).enqueue_many("events", PAYLOADS, key="a")
        await session.commit()
    async with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
        with pytest.raises(onceward.TransactionError, match="no transaction"):
            await join(connection).enqueue("events", 1)
    await engine.dispose()
    assert [message.payload for message in deliver(url)] == PAYLOADS


def test_something_else_is_refused():
    with pytest.raises(onceward.ConfigurationError, match="got str"):
        join("postgresql://127.0.0.1/shop")


def test_a_joined_message_cannot_overtake_a_buffered_one(db, backend):
    backend.needs("sql")

    def work(tx):
        tx.enqueue("events", 1, key="a")
        join(tx.connection).enqueue("events", 2, key="a")

    if backend.name == "mysql+django":  # There both wait for COMMIT.
        db.run(work)
        assert [message.payload for message in deliver(db)] == [1, 2]
        return
    with pytest.raises(onceward.TransactionError, match="overtake"):
        db.run(work)


def test_joining_on_sqlite_waits_for_another_writer(request):
    url = prepared(request, "sqlite3")
    other = sqlite3.connect(url[10:], check_same_thread=False)
    with closing(other), connect(url, "sqlite3", autocommit=True) as connection:
        other.execute("begin immediate")
        connection.execute("begin")
        threading.Timer(0.1, other.commit).start()
        join(connection).enqueue("events", 1)
        connection.commit()
    assert count(url, "onceward_messages") == 1
