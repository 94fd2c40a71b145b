"""Waits for PostgreSQL's socket on behalf of a pipeline.

Not through the connection's own `wait`, which answers an interruption by cancelling the
statement. A cancelled COMMIT can succeed without waiting for its standby.
"""

from typing import TypeVar

from psycopg import waiting
from psycopg.abc import PQGen
from psycopg.pq.abc import PGconn

T = TypeVar("T")


def wait(exchange: PQGen[T], pgconn: PGconn) -> T:
    return waiting.wait(exchange, pgconn.socket, interval=0.1)


async def async_wait(exchange: PQGen[T], pgconn: PGconn) -> T:
    return await waiting.wait_async(exchange, pgconn.socket, interval=60)
