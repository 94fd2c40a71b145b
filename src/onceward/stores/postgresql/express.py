"""Begins, and commits with our last statements, in a round trip each on a lent psycopg 3 driver."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from psycopg import AsyncConnection
from psycopg.abc import PQGen
from psycopg.pq import TransactionStatus

from onceward.stores.calls import AnyCall
from onceward.stores.control import Express
from onceward.stores.postgresql.operations import session
from onceward.stores.postgresql.pipeline import Pipeline
from onceward.stores.postgresql.psycopg_private import begin_statement

# Many a connection lasts for one request, and would only lose by preparing a statement.
_COMMITS_BEFORE_PREPARING = 5

_known: WeakKeyDictionary[object, "PsycopgExpress"] = WeakKeyDictionary()


def express_for(raw: Any) -> Express | None:
    pgconn = raw.pgconn
    if raw.closed or pgconn.pipeline_status:
        return None
    if pgconn.parameter_status(b"client_encoding") != b"UTF8":
        return None
    return _known.get(raw) or _known.setdefault(raw, PsycopgExpress(raw))


class PsycopgExpress:
    def __init__(self, raw: Any) -> None:
        self._pipeline, self._commits = Pipeline(raw), 0

    def script(self, raw: Any, sql: str) -> Any:
        begins = not raw.autocommit and raw.pgconn.transaction_status == TransactionStatus.IDLE
        lines = (begin_statement(raw), sql.encode()) if begins else (sql.encode(),)
        return _wait(raw, self._pipeline.script(*lines))

    def commit(self, raw: Any, dialect: Any, calls: Sequence[AnyCall], after: list[AnyCall]) -> Any:
        self._pipeline.dialect = dialect
        return _wait(raw, self._commit(raw.pgconn, calls, after))

    def _commit(self, pgconn: Any, calls: Sequence[AnyCall], after: list[AnyCall]) -> PQGen[None]:
        self._commits += 1
        if self._commits != _COMMITS_BEFORE_PREPARING:
            yield from self._pipeline.commit(calls, after)
        elif rows := (yield from self._pipeline.commit(calls, [*after, session.backend_pid()])):
            # A pooler makes up a process id, and may run each transaction on another session.
            self._pipeline.prepare = rows[0][0] == pgconn.backend_pid


def _wait(raw: Any, exchange: PQGen[None]) -> Any:
    async def awaited() -> None:
        async with raw.lock:
            await raw.wait(exchange)

    if isinstance(raw, AsyncConnection):
        return awaited()
    with raw.lock:
        return raw.wait(exchange)
