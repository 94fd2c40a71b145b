"""What a database needs when the application, or its ORM, opened the connection."""

import sys
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar

from onceward.detect.chain import is_a
from onceward.detect.databases import Fault
from onceward.errors import TransactionError
from onceward.message.outgoing import Batch
from onceward.stores.base import Store
from onceward.stores.calls import AnyCall, Rows
from onceward.stores.control import Control
from onceward.stores.dialect import Dialect, Part, Step

T = TypeVar("T")

# Yields calls and is sent their rows, so that one copy serves sync and async connections.
Exchange = Generator[AnyCall, Rows, T]
# Runs SQL on a new connection of a lender's, and gives a function the rows and that connection.
Look = Callable[[str, Callable[[Rows, Any], Any]], Any]


class Driver:
    """How one library's connection is recognised, and runs a statement. It imports nothing."""

    is_async = False

    def __init__(self, connection: str, cursor: str = "", paramstyle: str = "format") -> None:
        self._connection, self._cursor = connection.rsplit(".", 1), cursor.rsplit(".", 1)
        self.paramstyle = paramstyle

    def recognises(self, raw: object) -> bool:
        return is_a(raw, *self._connection)

    def cursor(self, raw: Any) -> Any:
        """A plain one, whatever kind of row or placeholder the application has chosen."""
        module, name = self._cursor
        return getattr(sys.modules[module], name)(raw)

    def owner(self, raw: Any) -> object:
        """What stays the same from one transaction on `raw` to the next."""
        return raw

    def execute(self, raw: Any, step: Step) -> Any:
        """Its rows, to be awaited if the driver is async."""
        cursor = self.cursor(raw)
        try:
            (cursor.executemany if step.many else cursor.execute)(step.sql, step.params)
            return list(cursor.fetchall()) if cursor.description else []
        finally:
            cursor.close()


class Origin(NamedTuple):
    """How a lender connects: the arguments of the driver's `connect`, and what it sets then."""

    args: Any
    options: dict[str, Any]
    # Given if the arguments may not tell all.
    look: Look | None = None
    role: str | None = None
    foreign_keys: bool = False
    # The arguments of its latest connection, in full. None if the application made that itself.
    latest: Callable[[], dict[str, Any] | None] | None = None
    # Opens a DB-API connection as the lender does, for us to keep.
    connect: Callable[[], Any] | None = None


class SavepointSql(NamedTuple):
    """`{}` is the savepoint's name. None where the database has, or needs, no such statement."""

    begin: str | None = "savepoint {}"
    release: str | None = "release savepoint {}"
    roll_back: str | None = "rollback to savepoint {}"
    # Follows a `roll_back` that failed, so that nothing since `begin` can commit.
    abandon: str | None = "rollback"


class Borrowing(Part):
    """`join` needs `drivers` and `is_joinable`, and an ORM's transactions the rest."""

    drivers: tuple[Driver, ...] = ()
    # Whether a statement's results must be read by `drivers`, and not by an ORM.
    needs_own_cursor = False
    # The drivers on which `control` works, by SQLAlchemy's names for them.
    controlled: tuple[str, ...] = ()
    control: Callable[[Any], Control]
    # The session's settings that a statement makes, so that a new session can be given them.
    # It returns None for a statement that discards them all.
    settings_of: Callable[[str, object], set[str] | None] | None = None
    # What a migration needs run outside its transaction.
    preparation: tuple[str, ...] = ()
    savepoint = SavepointSql()

    def is_joinable(self, raw: Any, execute: Callable[[Step], Rows]) -> bool:
        """Whether a transaction is open, or the driver will open one and leave it open."""
        raise NotImplementedError

    def check_joinable(self, raw: Any, execute: Callable[[Step], Rows]) -> None:
        if not self.is_joinable(raw, execute):
            raise no_transaction()

    def around_joined(self, raw: Any) -> AbstractContextManager[object]:
        """For the length of our statements in the application's transaction."""
        return nullcontext()

    def first_join(self) -> Exchange[tuple[Dialect, bool]]:
        """Ahead of the schema's check. Returns where our tables are, and whether that will hold."""
        yield from ()
        return self.dialect, True

    def insert_joined(self, calls: list[AnyCall], batch: Batch, wake: list[str]) -> Exchange[None]:
        for call in calls:  # noqa: UP028  (A list cannot be sent rows.)
            yield call

    def locate(self, run: Callable[[AnyCall], Rows], look: Look | None) -> Dialect | None:
        """Where a worker that connects as the lender does finds our tables, if that is known."""
        return self.dialect

    def fault(self, error: BaseException) -> Fault | None:
        raise NotImplementedError

    def wait(self, error: Exception) -> float | None:
        return None

    def is_lock_timeout(self, error: BaseException) -> bool:
        """Whether it is a transient error that a rollback to a savepoint gets over."""
        return False

    def own_store(self, origin: Origin) -> Store:
        """The same database, with connections of our own."""
        raise NotImplementedError

    def close_before_fork(self, owner: object, close: Callable[[], object]) -> None:
        """Have `close` called, if a connection must not cross a fork."""

    def check_after_fork(self, own_store: Callable[[], Store]) -> None:
        """Raise if a connection that did cross one has made the database unsafe to use."""


def no_transaction() -> TransactionError:
    return TransactionError(
        "This connection is in autocommit mode, so there is no transaction to join. "
        "Begin one first, or use db.run."
    )
