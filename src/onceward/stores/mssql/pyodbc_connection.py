"""Transactions on a pyodbc connection. It cannot be reset, so we undo what we set on it."""

import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

from onceward.errors import TransactionError
from onceward.runtime.watchdog import time_limit
from onceward.stores.base import REPLY_TIMEOUT, Mode
from onceward.stores.mssql import batches
from onceward.stores.mssql.connection import MssqlConnection
from onceward.stores.mssql.dialect import MssqlDialect
from onceward.stores.mssql.pyodbc_session import PyodbcSession
from onceward.stores.mssql.results import ResultSet

# Option 16384 is XACT_ABORT.
SETTINGS = (
    "select transaction_isolation_level, @@options & 16384, context_info() "
    "from sys.dm_exec_sessions where session_id = @@spid;"
)
RESTORE = (
    "set implicit_transactions off; set xact_abort {}; set transaction isolation level {}; "
    "set context_info 0x{};"
)
_LEVELS = {1: "read uncommitted", 3: "repeatable read", 4: "serializable", 5: "snapshot"}
_IDENTITY_INSERT = re.compile(r"set identity_insert (?:\[[^\]]*\]|[\w.])+ (on|off)", re.I)


class PyodbcConnection(MssqlConnection):
    _session: PyodbcSession
    _marks = ()
    _reset = ""
    _changed_session = _inserts_identity = False

    def __init__(self, driver: Any, dialect: MssqlDialect) -> None:
        super().__init__(PyodbcSession(driver), dialect)
        weakly = weakref.proxy(self)
        self.raw.send = partial(PyodbcConnection.send_batch, weakly)
        self.raw.commit = partial(PyodbcConnection.end_early, weakly, batches.COMMIT_ALL)
        self.raw.rollback = partial(PyodbcConnection.end_early, weakly, batches.ROLLBACK_ALL)

    @property
    def reusable(self) -> bool:  # type: ignore[override]
        return not (self._changed_session or self._inserts_identity)

    def give_back(self) -> None:
        with time_limit(self, REPLY_TIMEOUT):
            self._session.give_back()

    def adopt(self) -> Self:
        """Make it ours for good, whatever the engine's isolation level."""
        try:
            with time_limit(self, REPLY_TIMEOUT):
                self._send("set transaction isolation level read committed;")
        except BaseException:
            self.close()
            raise
        return self

    def begin(self, mode: Mode, token: str) -> None:
        if not self._reset:
            self._read_settings()
        super().begin(mode, token)

    def send_batch(self, sql: str, params: Any, **options: Any) -> list[ResultSet]:
        """One of the function's, or of its ORM's."""
        if not (switch := _IDENTITY_INSERT.fullmatch(sql)):
            return self._execute(sql, params, **options)
        # SQLAlchemy turns it on for one insert, and off again even if that one fails.
        sets = self._send(sql)
        self._inserts_identity = switch[1].lower() == "on"
        return sets

    def send_unwatched(self, sql: str, params: Any, **options: Any) -> list[ResultSet]:
        return self._send(sql, params, **options)

    def end_early(self, sql: str) -> None:
        """The function's own `commit()` or `rollback()`."""
        self.raw.ended = True
        if not self._session.lost:
            self._send(sql)

    def _read_settings(self) -> None:
        [(level, aborts, context)] = self._send(SETTINGS)[0].rows
        self._default_level = _LEVELS.get(level, "read committed")
        self._reset = RESTORE.format(
            "on" if aborts else "off", self._default_level, (context or b"\0").hex()
        )

    def _admit(self, batch: batches.Batch) -> None:
        # An ORM goes back to its savepoints with SQL, and must be able to after an error.
        if not (batch.rolls_back_to and self._token):
            super()._admit(batch)
        self._changed_session |= batch.changes_session

    @contextmanager
    def _watching(self, sql: str) -> Iterator[str]:
        batch, failure = batches.read(sql), self._failure
        try:
            with super()._watching(sql) as admitted:
                # With XACT_ABORT on, an error would leave nothing to go back to.
                yield f"{admitted}; set xact_abort off;" if batch.saves else admitted
        except Exception as error:
            if failure and batch.rolls_back_to and not isinstance(error, TransactionError):
                raise failure from None  # It took the whole transaction, as a deadlock does.
            raise
        if batch.rolls_back_to:
            self._failure = None
