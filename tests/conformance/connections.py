"""Connections of the application's own, under the names that generated sync tests expect."""

from contextlib import asynccontextmanager, closing, contextmanager

import psycopg
import pymongo
import pytest
from sqlalchemy.ext.asyncio import AsyncSession as AsyncSession
from sqlalchemy.orm import Session as Session


@contextmanager
def driver_transaction(backend):
    with closing(backend.connect()) as connection:
        try:
            yield connection
        except BaseException:
            connection.rollback()
            raise
        connection.commit()


@asynccontextmanager
async def async_driver_transaction(backend):
    if backend.name == "postgresql":
        async with await psycopg.AsyncConnection.connect(backend.url) as connection:
            yield connection
    elif backend.name == "mongodb":
        async with (
            pymongo.AsyncMongoClient(backend.url) as client,
            client.start_session() as session,
            await session.start_transaction(),
        ):
            yield session
    else:
        pytest.skip(f"join takes {backend.name}'s async drivers through SQLAlchemy")
