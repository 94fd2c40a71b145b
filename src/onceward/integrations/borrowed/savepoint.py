"""A savepoint in the application's transaction. An ORM has its own, so that it stays in step."""

from contextvars import ContextVar
from typing import Any, Protocol

from onceward.integrations.borrowed.route import Route
from onceward.stores.borrowing import Borrowing
from onceward.stores.dialect import Step
from onceward.transactions.context import current
from onceward.transactions.pending import Pending

# How many of them the running task or thread is inside. MySQL forgets a name that is used again.
depth: ContextVar[int] = ContextVar("onceward_joined_savepoints", default=0)


class Savepoint(Protocol):
    """Each method returns what to await, on an async connection."""

    def begin(self) -> Any: ...

    def flush(self) -> Any:
        """Send the writes that an ORM still holds."""

    def release(self) -> Any: ...

    def roll_back(self) -> Any:
        """Raises unless what was done since `begin` is now undone."""

    def abandon(self) -> Any:
        """Keep anything in the open transaction from committing."""


class DriverSavepoint:
    def __init__(self, route: Route) -> None:
        self._route, self._sql = route, route.dialect.part(Borrowing).savepoint
        self._name = f"onceward_once_{depth.get()}"
        # A transaction of ours may hold messages for this connection, and not hear our cursor.
        tx = current.get()
        self._pending = tx._pending if tx and tx._connection.raw is route.raw else Pending()
        self._mark = f"{self._name} mark"  # Apart from the one that it makes if it does hear.

    def begin(self) -> Any:
        self._pending.mark(self._mark)
        return self._run(self._sql.begin)

    def flush(self) -> None:
        pass

    def release(self) -> Any:
        self._pending.leave(self._mark, rolled_back=False)
        return self._run(self._sql.release)

    def roll_back(self) -> Any:
        self._pending.leave(self._mark, rolled_back=True)
        return self._run(self._sql.roll_back)

    def abandon(self) -> Any:
        return self._run(self._sql.abandon)

    def _run(self, sql: str | None) -> Any:
        return sql and self._route.execute(Step(sql.format(self._name), ()))
