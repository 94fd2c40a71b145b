# Generated from ../_async/postgresql.py by scripts/generate_sync.py.
"""The psycopg 3 driver."""

import socket
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, Self

import psycopg
from psycopg.pq import TransactionStatus

from onceward.stores._sync.connection import Connection
from onceward.stores.base import REPLY_TIMEOUT, Call, Mode, Rows, State
from onceward.stores.pipeline import Pipeline, begin_script
from onceward.stores.waiting import wait
from onceward.stores.watchdog import watch


class PostgresConnection(Connection):
    raw: psycopg.Connection[Any]

    def __init__(self, raw: psycopg.Connection[Any]) -> None:
        self.raw = raw
        self._pgconn = raw.pgconn
        self._pipeline = Pipeline(raw)
        # Our own descriptor: libpq may close its one, and the number be reused, at any time.
        self._socket = socket.socket(fileno=socket.dup(raw.fileno()))
        name = self._pgconn.parameter_status(b"application_name") or b""
        self._name = name[:20].translate(None, b"'\\") + b" " if name else b""
        self._tag = b""

    @classmethod
    def open(cls, options: dict[str, Any]) -> Self:
        self = cls(psycopg.Connection.connect(autocommit=True, **options))
        try:
            watch(self, REPLY_TIMEOUT)
            [[(pid,)]] = self.run(("backend_pid",))
        except BaseException:
            watch(self, None)
            self.close()
            raise
        watch(self, None)
        # A pooler makes up a process id, and may run each transaction on another session.
        self._pipeline.prepare = pid == self._pgconn.backend_pid
        if not self._pipeline.prepare:
            self.raw.prepare_threshold = None
        return self

    def run(self, *calls: Call) -> list[Rows]:
        return wait(self._pipeline.run(calls), self._pgconn)

    def begin(self, mode: Mode, token: str) -> None:
        self._tag = b"%bonceward:%b" % (self._name, token.encode())
        wait(self._pipeline.script(begin_script(mode) % self._tag), self._pgconn)

    def execute(self, sql: Any, params: Any) -> Any:
        return self.raw.cursor().execute(sql, params)

    def executemany(self, sql: Any, rows: Iterable[Any]) -> Any:
        cursor = self.raw.cursor()
        cursor.executemany(sql, rows)
        return cursor

    def savepoint(self, name: str) -> None:
        wait(self._pipeline.script(b"SAVEPOINT " + name.encode()), self._pgconn)

    def leave_savepoint(self, name: str, roll_back: bool) -> None:
        # Not through psycopg, which answers a rollback by deallocating every prepared statement.
        script = f"ROLLBACK TO {name}; RELEASE {name}" if roll_back else f"RELEASE {name}"
        wait(self._pipeline.script(script.encode()), self._pgconn)

    def in_unseen_savepoint(self) -> bool:
        return bool(self.raw._num_transactions)

    def state(self) -> State:
        status = self._pgconn.transaction_status
        if status == TransactionStatus.INERROR:
            return State.FAILED
        if status == TransactionStatus.ACTIVE:
            return State.OPEN
        if self.raw.closed and not self.raw.broken:
            return State.ENDED  # The function closed it, as `with connection:` does after COMMIT.
        # The server reports this setting whenever it changes, and it lasts for one transaction.
        tagged = self._pgconn.parameter_status(b"application_name") == self._tag
        return State.OPEN if tagged else State.ENDED

    def commit(self, calls: Sequence[Call], wake: Collection[str] = ()) -> None:
        # After COMMIT, because a transaction that notifies holds a server-wide lock as it commits.
        after = [("wake", queue) for queue in wake]
        wait(self._pipeline.commit(calls, after), self._pgconn)

    def rollback(self) -> None:
        if self._pgconn.transaction_status != TransactionStatus.IDLE:
            wait(self._pipeline.script(b"ROLLBACK"), self._pgconn)

    def abort(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()
        self.raw.close()
