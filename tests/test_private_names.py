"""The private names that we use of asyncpg, aiosqlite and SQLAlchemy are as we expect."""

import socket
import sqlite3
from contextlib import closing

import aiosqlite
import asyncpg
import psycopg
import pytest
from sqlalchemy import create_engine, event
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.ext.mutable import MutableDict
from sqlalchemy.orm import Session

from onceward.integrations.sqlalchemy import sqlalchemy_private
from onceward.stores.postgresql import asyncpg_private
from onceward.stores.sqlite.aiosqlite_private import sqlite3_connection


async def test_asyncpg_gives_its_socket_and_its_address(postgres_url):
    where = "select current_user, current_database(), inet_server_port()"
    raw = await asyncpg.connect(postgres_url)
    try:
        with socket.socket(fileno=socket.dup(asyncpg_private.fileno(raw))) as ours:
            assert ours.getsockname()[1] == await raw.fetchval("select inet_client_port()")
        with psycopg.connect(**asyncpg_private.libpq_options(raw)) as other:
            assert other.execute(where).fetchone() == tuple(await raw.fetchrow(where))
    finally:
        await raw.close()


async def test_aiosqlite_gives_its_sqlite3_connection():
    async with aiosqlite.connect(":memory:") as raw:
        await raw.execute("begin")
        assert isinstance(sqlite3_connection(raw), sqlite3.Connection)
        assert sqlite3_connection(raw).in_transaction


@pytest.mark.parametrize("name", ["checkout", "begin"])
def test_sqlalchemy_says_whether_an_engine_has_listeners(name):
    has_listeners = getattr(sqlalchemy_private, f"has_{name}_listeners")
    engine = create_engine("sqlite://")
    with engine.connect() as connection:
        assert not has_listeners(connection)
    event.listen(engine, name, lambda *_: None)
    with engine.connect() as connection:
        assert has_listeners(connection)
    engine.dispose()


def test_sqlalchemy_says_how_far_a_pool_may_overflow():
    engine = create_engine("sqlite:///never-opened.db", max_overflow=7)
    assert sqlalchemy_private.max_overflow(engine.pool) == 7


def test_sqlalchemy_runs_one_checkout_on_a_substitute():
    engine = create_engine("sqlite://")
    with closing(sqlite3.connect(":memory:")) as other, engine.connect() as connection:
        other.execute("pragma user_version = 7")
        pooled, first = connection.connection, connection.connection.dbapi_connection
        sqlalchemy_private.substitute(pooled, other)
        assert connection.exec_driver_sql("pragma user_version").scalar() == 7
        sqlalchemy_private.substitute(pooled, first)
        assert connection.exec_driver_sql("pragma user_version").scalar() == 0
    engine.dispose()


def test_sqlalchemy_fires_a_sessions_event_on_request():
    heard = []
    with closing(Session()) as session:
        event.listen(session, "after_commit", heard.append)
        sqlalchemy_private.listeners_of(session, "after_commit")()
    assert heard == [session]


def test_sqlalchemy_keeps_a_mutable_values_owners_in_a_mapping():
    value = MutableDict()
    assert sqlalchemy_private.owners_of(value) is sqlalchemy_private.owners_of(value)
    assert dict(sqlalchemy_private.owners_of(value)) == {}


def test_sqlalchemy_takes_a_listener_for_one_connection_alone():
    engine, heard = create_engine("sqlite://"), []
    assert not sqlalchemy_private.has_commit_listeners(engine)
    with engine.connect() as connection:
        sqlalchemy_private.listen(connection, "commit", heard.append)
        connection.begin().commit()
    with engine.begin():
        pass
    assert heard == [connection]
    event.listen(engine, "commit", heard.append)
    assert sqlalchemy_private.has_commit_listeners(engine)
    engine.dispose()


def test_sqlalchemy_wraps_an_error_that_it_did_not_meet_itself():
    engine = create_engine("sqlite://")
    with engine.connect() as connection, pytest.raises(IntegrityError):
        try:
            raise sqlite3.IntegrityError
        except sqlite3.Error as error:
            sqlalchemy_private.raise_as_own(connection, error)
    engine.dispose()


async def test_sqlalchemy_begins_for_a_script_on_asyncpg(postgres_url):
    engine = create_async_engine(postgres_url.replace("postgresql:", "postgresql+asyncpg:"))
    async with engine.connect() as connection:
        pooled = await connection.get_raw_connection()
        script = "set local application_name = 'ours'; select 1"
        await sqlalchemy_private.run_asyncpg_script(
            pooled.driver_connection, pooled.dbapi_connection, script
        )
        assert (await connection.exec_driver_sql("show application_name")).scalar() == "ours"
    await engine.dispose()
