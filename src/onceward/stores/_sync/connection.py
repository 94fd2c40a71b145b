# Generated from ../_async/connection.py by scripts/generate_sync.py.
"""What a driver must do. Everything above it speaks in calls."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from onceward.errors import TransactionError
from onceward.stores.base import Mode, Savepoints, State
from onceward.stores.calls import AnyCall, Rows
from onceward.stores.dialect import Dialect


class Connection(ABC):
    # The driver's own connection.
    raw: Any
    # Set by the watchdog just before it calls `abort`.
    expired = False
    # False once a transaction has left something on it that the next must not meet.
    reusable = True
    # Set by the pool.
    idle_since = 0.0
    savepoints: Savepoints

    def follow(self, savepoints: Savepoints) -> None:
        """The function is about to start. Tell `savepoints` of what it runs."""
        self.savepoints = savepoints

    def expose(self) -> Any:
        """`raw`, for the function's own use."""
        return self.raw

    @property
    def session(self) -> Any:
        raise TransactionError(
            "tx.session needs MongoDB, or a database made from a SQLAlchemy engine."
        )

    @property
    def may_have_committed(self) -> bool:
        """Whether the function's last SQL may have committed unseen, and the receipt with it.

        `flush` and `rollback` find out. If the connection is lost first, the receipt tells.
        """
        return False

    @property
    def max_payload(self) -> int | None:
        """The largest encoded payload that it can carry, if the server sets that limit."""
        return None

    def collection(self, name: str, in_turn: Callable[..., Any]) -> Any:
        raise TransactionError("tx.collection needs MongoDB. Use tx.execute.")

    @abstractmethod
    def run(self, *calls: AnyCall) -> list[Rows]:
        """Run statements, in one round trip if possible, and return the rows of each.

        Outside a transaction they form one of their own.
        """

    @abstractmethod
    def begin(self, mode: Mode, token: str) -> None:
        """Begin a transaction that other sessions can find by `token`."""

    @abstractmethod
    def execute(self, sql: Any, params: Any) -> Any:
        """Run the user's SQL and return the driver's cursor."""

    @abstractmethod
    def executemany(self, sql: Any, rows: Iterable[Any]) -> Any: ...

    def savepoint(self, name: str) -> None:
        self.execute(f"savepoint {name}", None)

    def leave_savepoint(self, name: str, roll_back: bool) -> None:
        if roll_back:
            self.execute(f"rollback to savepoint {name}", None)
        self.execute(f"release savepoint {name}", None)

    def in_unseen_savepoint(self) -> bool:
        """Whether the driver has made a savepoint that `savepoints` will not hear about."""
        return False

    def can_hold_messages(self, raw: object, dialect: Dialect) -> bool:
        """Whether messages for that connection and schema may wait, and travel with COMMIT.

        If so, `savepoints` hears of every rollback from now on.
        """
        return False

    def flush(self) -> None:  # noqa: B027
        """Write what an ORM still holds in memory."""

    @abstractmethod
    def state(self) -> State:
        """Answered without asking the server."""

    def explain(self, error: Exception) -> Exception:
        """The error, or a truer one if it only follows from one that the function swallowed."""
        return error

    @abstractmethod
    def commit(self, calls: Sequence[AnyCall], wake: Collection[str] = ()) -> None:
        """Run `calls` and commit. Then tell the workers of the queues in `wake`, if that works."""

    @abstractmethod
    def rollback(self) -> None:
        """May raise `TransactionEnded` once done, if only now can it tell."""

    @abstractmethod
    def abort(self) -> None:
        """End the work in progress for good. Called from another thread, and must not block."""

    @abstractmethod
    def close(self) -> None: ...

    def discard(self) -> None:
        """Close it as unfit for further use, which a lender needs to know."""
        self.close()

    def before_fork(self) -> bool:
        """Called on an idle connection. False means that it closed itself."""
        return True
