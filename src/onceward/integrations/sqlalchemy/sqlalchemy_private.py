"""Every use of SQLAlchemy's private names. `tests/test_private_names.py` fails when one changes."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import Connection, PoolProxiedConnection, QueuePool
from sqlalchemy.orm import Session

# `event.contains` asks about one function. Only `dispatch` says whether there is any listener.


def has_checkout_listeners(connection: Connection) -> bool:
    return bool(connection.engine.pool.dispatch.checkout)


def has_begin_listeners(connection: Connection) -> bool:
    return bool(connection.dispatch.begin)


def listeners_of(session: Session, event: str) -> Callable[[], object]:
    """What fires the event, for a session whose transaction we commit in its place."""
    return partial(getattr(session.dispatch, event), session)


def max_overflow(pool: QueuePool) -> int:
    """Negative if it has no limit."""
    return pool._max_overflow


def substitute(pooled: PoolProxiedConnection, dbapi: Any) -> None:
    """Have this checkout use another DB-API connection. The pool's own record keeps the first."""
    pooled.dbapi_connection = dbapi


def owners_of(mutable: Any) -> Any:
    """The objects that a `Mutable` value tells of its changes."""
    return mutable._parents
