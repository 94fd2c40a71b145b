"""The driver's connection as `tx.connection` gives it out: we see all SQL that runs on it."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, suppress
from typing import Any, NoReturn

import mssql_python
from mssql_python.constants import ConstantsDDBC

from onceward.errors import TransactionError
from onceward.stores.mssql import batches


class Raw(mssql_python.Connection):
    """The driver runs in autocommit mode, and would ignore `commit()` and `rollback()`.

    Here they end the transaction, as the caller means them to, and set `ended`.
    """

    ended = False
    # Entered around each of the function's batches. It gives the SQL to send, or refuses.
    watching: Callable[[str], AbstractContextManager[str]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._process = os.getpid()
        super().__init__(*args, **kwargs)

    def close(self) -> None:
        # At exit the driver closes every connection, even one that a fork inherited.
        if self._process == os.getpid():
            super().close()

    def cursor(self) -> mssql_python.Cursor:
        cursor = self.unwatched_cursor()
        cursor.__class__ = _WatchedCursor  # The driver takes no cursor factory.
        return cursor

    def unwatched_cursor(self) -> mssql_python.Cursor:
        return super().cursor()

    def commit(self) -> None:
        self._end(batches.COMMIT_ALL)

    def rollback(self) -> None:
        self._end(batches.ROLLBACK_ALL)

    def reset(self) -> None:
        """Make the next request start from a fresh session, as the driver's own pool does."""
        # Our one use of a private name: the public `set_attr` refuses this attribute.
        handle: Any = self._conn
        handle.set_attr(ConstantsDDBC.SQL_ATTR_RESET_CONNECTION.value, 1)

    def _end(self, sql: str) -> None:
        self.ended = True
        with closing(self.unwatched_cursor()) as cursor:
            cursor.execute(sql)


class _WatchedCursor(mssql_python.Cursor):
    def execute(self, operation: str, *args: Any, **kwargs: Any) -> Any:
        with self._watching(operation) as sql:
            return super().execute(sql, *args, **kwargs)

    def executemany(self, operation: str, *args: Any, **kwargs: Any) -> Any:
        with self._watching(operation) as sql:
            return super().executemany(sql, *args, **kwargs)

    def callproc(self, *args: Any, **kwargs: Any) -> Any:
        with self._watching("execute a_procedure"):
            return super().callproc(*args, **kwargs)

    def bulkcopy(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TransactionError(
            "bulkcopy commits on a connection of its own, so a rollback would not undo it and a "
            "replay would repeat it. Use executemany."
        )

    bulkcopy_arrow = bulkcopy

    def _watching(self, sql: str) -> AbstractContextManager[str]:
        if batches.read(sql).may_end:
            # A request of ours goes first, and unread results would keep the connection busy.
            with suppress(mssql_python.Error):
                while self.nextset():
                    pass
        raw: Any = self.connection
        watching: AbstractContextManager[str] = raw.watching(sql)
        return watching
