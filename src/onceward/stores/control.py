"""How a database controls a transaction on a DB-API connection, whoever lends that.

It also hears the SQL that the function runs past `tx.execute`. Messages must roll back with a
savepoint however it was made, and a conflict must replay the transaction wherever it was caught.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from onceward.stores.base import Mode, Savepoints, State
from onceward.stores.calls import AnyCall, Rows

# Runs SQL that has no parameters, in the lender's own way.
Execute = Callable[[str], Rows]


class Express(Protocol):
    """Saves round trips, past the lender. A result is to be awaited if the driver is async."""

    def script(self, raw: Any, sql: str) -> Any:
        """Statements that return no rows, after the BEGIN that the driver would send."""

    def commit(self, raw: Any, dialect: Any, calls: Sequence[AnyCall], after: list[AnyCall]) -> Any:
        """The calls, COMMIT, and then those whose failure does not matter."""


class Control(ABC):
    # Whether the driver's own BEGIN and COMMIT will do. If so, `begin` must precede any query.
    driver_may_begin = False
    # Whether `begin` would commit what the lender's listeners wrote, so that it must precede them.
    begin_commits = False
    # Whether `follow_driver` leaves the application's own hooks on the driver in place.
    follows_unasked = False
    # None until the function starts, and once it has ended.
    savepoints: Savepoints | None = None
    aborted = False
    # Whether the database ended the transaction by itself, so that a statement would commit alone.
    rolled_back = False
    # Whether the function changed the session in a way that only closing it will undo.
    spoilt = False
    # Set by `follow_driver`, if the driver also reports what an ORM runs on it.
    hears_orm = False
    # What the ORM and the function use in place of the driver's connection, if that has no hooks.
    stand_in: Any = None
    # For a control that talks to the driver: a block that raises its errors as the lender's.
    as_lenders_errors: Callable[[], AbstractContextManager[object]] = nullcontext
    _unfollow: Callable[[], object] | None = None

    @property
    def may_have_committed(self) -> bool:
        """Whether the function's last SQL may have committed unseen, and the receipt with it."""
        return False

    @property
    def max_payload(self) -> int | None:
        return None

    @abstractmethod
    def begin(self, execute: Execute, mode: Mode, token: str) -> None: ...

    @abstractmethod
    def begin_own(self, execute: Execute, calls: Sequence[AnyCall]) -> None:
        """Begin a transaction that will hold these calls and no function."""

    def retag(self, execute: Execute) -> None:  # noqa: B027
        """The application's listeners have run, and may have overwritten what `begin` set."""

    @abstractmethod
    def state(self, *, lost: bool = False) -> State:
        """`lost` if the lender has given the connection up."""

    @abstractmethod
    def is_idle(self) -> bool:
        """Whether the connection is sound, and in no transaction."""

    def in_unseen_savepoint(self) -> bool:
        return False

    def saves_by_holding(self) -> bool:
        """Whether a message costs less with COMMIT, and `follow_driver` misses no statement."""
        return bool(self.express())

    def express(self) -> Express | None:
        """If the driver has one, and can use it now."""
        return None

    def follow(self, savepoints: Savepoints) -> None:
        """The function is about to start."""
        self.savepoints = savepoints

    def run(self, calls: Sequence[AnyCall], run: Callable[[AnyCall], Rows]) -> list[Rows]:
        """Calls of ours. `run` runs one in the lender's own way."""
        return [run(call) for call in calls]

    def flush(self) -> None:  # noqa: B027
        """The function has returned. Raise if its last SQL has ended the transaction."""

    def before_commit(self, execute: Execute, calls: Sequence[AnyCall]) -> Sequence[AnyCall]:
        """Check that the transaction is still ours, and return what must run in it last."""
        return calls

    def lender_rolls_back(self) -> None:  # noqa: B027
        """In the middle of the function, as an ORM does when a flush fails."""

    def roll_back(self) -> None:  # noqa: B027
        """Ahead of the lender's own rollback. May raise `TransactionEnded` once done."""

    def commit(self, execute: Execute) -> None:
        execute("COMMIT")

    def restore(self, dbapi: Any) -> None:  # noqa: B027
        """Undo what `begin` changed on this DB-API connection."""

    @abstractmethod
    def abort(self) -> None:
        """End the work in progress. Called from another thread, and must not block."""

    @abstractmethod
    def close(self) -> None:
        """Let go of what `abort` needs. Call this before closing the connection."""

    def returned(self) -> None:  # noqa: B027
        """The lender has its connection back, and has tidied it in its own way."""

    def let_go(self) -> None:  # noqa: B027
        """End `stand_in`. Unless `restore` has run, this closes the driver's connection."""

    @abstractmethod
    def follow_driver(self) -> None:
        """Have the driver report each statement, until `stop_following`."""

    @abstractmethod
    def starting(self, sql: str, params: object, run: Callable[..., list[Rows]]) -> None:
        """The function is about to run `sql`. `run` runs our calls ahead of it."""

    def ran(self, sql: str, params: object = None) -> None:
        if self.savepoints:
            self.savepoints.follow(sql)

    def orm_ran(self, sql: str, params: object) -> None:
        if not self.hears_orm:
            self.ran(sql, params)

    def failed(self, error: Exception) -> None:
        if self.savepoints:
            self.savepoints.failed(error)

    def stop_following(self) -> None:
        unfollow, self._unfollow = self._unfollow, None
        self.savepoints, self.hears_orm = None, False
        if unfollow:
            unfollow()
