"""What an ORM and the function use in place of a pyodbc connection.

pyodbc has no hooks and its classes cannot be extended, yet we must see each statement, read all
its results, and be able to stop waiting for it.
"""

from collections.abc import Callable, Iterable
from typing import Any, Self

from onceward.errors import TransactionError
from onceward.stores.mssql.results import Results, ResultSet


class StandIn:
    # Whether the function committed, rolled back or closed it.
    ended = closed = False
    # Set by the connection that it belongs to.
    send: Callable[..., list[ResultSet]]
    commit: Callable[[], None]
    rollback: Callable[[], None]

    def __init__(self, driver: Any) -> None:
        self._driver = driver

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    @property
    def autocommit(self) -> bool:
        return False

    def __enter__(self) -> Self:
        raise TransactionError("`with tx.connection` would commit. Use tx.savepoint().")

    def __exit__(self, *exc_info: object) -> None: ...

    def cursor(self) -> "Cursor":
        return Cursor(self)

    def execute(self, sql: str, *params: Any) -> "Cursor":
        return self.cursor().execute(sql, *params)

    def close(self) -> None:
        self.closed = True


class Cursor(Results):
    arraysize, fast_executemany = 1, False

    def __init__(self, connection: StandIn) -> None:
        self.connection, self._sizes = connection, None
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def setinputsizes(self, sizes: Any) -> None:
        self._sizes = sizes

    def execute(self, sql: str, *params: Any) -> Self:
        """As in pyodbc, the parameters come one by one, or in one sequence."""
        packed = len(params) == 1 and (
            isinstance(params[0], list | tuple) or hasattr(params[0], "cursor_description")
        )
        super().__init__(
            self.connection.send(sql, params[0] if packed else params, prepare=self._prepare)
        )
        return self

    def executemany(self, sql: str, rows: Iterable[Any]) -> None:
        super().__init__(self.connection.send(sql, list(rows), many=True, prepare=self._prepare))

    def close(self) -> None:
        super().__init__([ResultSet(None, [], -1)])

    def _prepare(self, cursor: Any) -> None:
        cursor.fast_executemany = self.fast_executemany
        if self._sizes:
            cursor.setinputsizes(self._sizes)
