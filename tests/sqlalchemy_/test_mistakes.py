"""The wrong kind of engine gets an error that names the right one."""

import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import create_engine, make_url
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from onceward import AsyncDatabase, ConfigurationError, Database


def test_an_async_engine_needs_an_async_database(tmp_path):
    with pytest.raises(ConfigurationError, match="Use AsyncDatabase"):
        Database(create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/a.db")).migrate()


async def test_a_sync_engine_needs_a_sync_database(tmp_path):
    with pytest.raises(ConfigurationError, match="Use Database"):
        await AsyncDatabase(create_engine(f"sqlite:///{tmp_path}/a.db")).migrate()


@pytest.mark.parametrize(
    ("given", "words"), [(create_engine("sqlite://"), "in-memory"), (Session(), "got Session")]
)
def test_what_cannot_be_a_database_is_refused(given, words):
    with pytest.raises(ConfigurationError, match=words):
        Database(given)


@pytest.mark.parametrize("kind", [Database, AsyncDatabase])
async def test_a_connection_or_a_session_is_sent_to_join(kind, tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/a.db")
    async_engine = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/a.db")
    async with async_engine.connect() as async_connection:
        with engine.connect() as connection, closing(sqlite3.connect(":memory:")) as raw:
            sessions = AsyncSession(async_engine), scoped_session(sessionmaker(engine))
            for given in (connection, async_connection, raw, *sessions):
                with pytest.raises(ConfigurationError, match=r"an engine; got .*onceward\.join"):
                    kind(given)
            with pytest.raises(ConfigurationError, match="got AsyncConnection"):
                kind(async_sessionmaker(async_connection))
    engine.dispose()
    await async_engine.dispose()


def test_another_driver_is_told_which_ones_work():
    with pytest.raises(ConfigurationError, match=r"mysql\+pymysql.*got mysql\+mysqlconnector"):
        Database(create_engine("mysql+mysqlconnector://"))


def test_sqlalchemys_url_is_a_url(tmp_path):
    with Database(make_url(f"sqlite:///{tmp_path}/a.db")) as db:
        assert db.migrate()
