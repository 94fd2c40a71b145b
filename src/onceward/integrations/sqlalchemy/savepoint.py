"""A savepoint in the application's session or connection, which takes ORM objects back too."""

from functools import partial
from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.orm import Session
from sqlalchemy.util import greenlet_spawn

from onceward.errors import TransactionEnded, TransactionError


class NestedTransaction:
    def __init__(self, target: Any) -> None:
        target = target() if callable(target) else target  # A scoped session gives its session.
        self._owner = getattr(target, "sync_session", getattr(target, "sync_connection", target))
        self._is_session = isinstance(self._owner, Session)

    def begin(self) -> None:
        self._nested = self._owner.begin_nested()
        if self._is_session:
            self._owner.connection()  # Or SAVEPOINT would wait for the session's next statement.
            event.listen(self._owner, "before_commit", self._refuse_commit)

    def flush(self) -> None:
        if self._is_session:
            self._owner.flush()

    def release(self) -> None:
        self._leave()
        self._nested.commit()

    def roll_back(self) -> None:
        self._leave()
        self._nested.rollback()

    def abandon(self) -> None:
        """Unlike a rollback, this makes the application's commit raise."""
        owner = self._owner
        (owner if isinstance(owner, Connection) else owner.connection()).invalidate()

    def _leave(self) -> None:
        if self._is_session and event.contains(self._owner, "before_commit", self._refuse_commit):
            event.remove(self._owner, "before_commit", self._refuse_commit)
        # The function may have left savepoints of its own open. A connection does not list them.
        if not self._is_session:
            is_open = self._nested.is_active
        else:
            inner = self._owner.get_nested_transaction()
            while inner not in (None, self._nested):
                inner = inner.parent
            is_open = inner is not None
        if not is_open:
            raise TransactionEnded

    def _refuse_commit(self, session: Session) -> None:
        if session.get_nested_transaction() is self._nested:
            raise TransactionError(
                "The function may not call session.commit(): the key and its result must commit "
                "together. Use session.flush() in it, and commit once it has returned."
            )


class AsyncNestedTransaction:
    def __init__(self, target: Any) -> None:
        self._inner = NestedTransaction(target)

    def __getattr__(self, name: str) -> Any:
        return partial(greenlet_spawn, getattr(self._inner, name))
