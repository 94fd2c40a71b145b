"""psycopg 3, psycopg2 and asyncpg: how each runs a statement, is judged and is followed."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from onceward.stores.base import State
from onceward.stores.borrowing import Driver
from onceward.stores.calls import Rows
from onceward.stores.control import Express
from onceward.stores.dialect import Step
from onceward.stores.postgresql import asyncpg_private
from onceward.stores.postgresql.psycopg_private import wrap_statements

# Gives the block in which to run a statement with these parameters.
Around = Callable[[Any, object], AbstractContextManager[object]]

# libpq's transaction statuses.
_ACTIVE, _IN_ERROR = 1, 3

_followed: WeakKeyDictionary[object, Around] = WeakKeyDictionary()


class Psycopg(Driver):
    # Whether `follow` hears prepared statements, as which SQLAlchemy runs all of its own.
    reports_prepared = True

    def cursor(self, raw: Any) -> Any:
        psycopg = sys.modules["psycopg"]
        kind = psycopg.AsyncCursor if self.is_async else psycopg.Cursor
        return kind(raw, row_factory=psycopg.rows.tuple_row)

    def express(self, raw: Any) -> Express | None:
        return _express().express_for(raw)  # type: ignore[no-any-return]

    def fileno(self, raw: Any) -> Any:
        return raw.fileno()

    def is_idle(self, raw: Any) -> bool:
        return not raw.closed and not self._status(raw)

    def state(self, raw: Any, tag: str) -> State:
        """Of the transaction that set `application_name` to `tag`."""
        if raw.closed:
            lost = getattr(raw, "broken", raw.closed == 2)  # psycopg2 says so with a 2.
            return State.OPEN if lost else State.ENDED
        if (status := self._status(raw)) == _IN_ERROR:
            return State.FAILED
        # The server reports this setting whenever it changes, and it lasts for one transaction.
        return State.OPEN if status == _ACTIVE or self._is_named(raw, tag) else State.ENDED

    def follow(self, raw: Any, around: Around) -> Callable[[], object]:
        """Run each statement inside `around`, until the returned function is called."""
        return wrap_statements(raw, around)

    def options(self, raw: Any) -> dict[str, Any]:
        """libpq's options for another connection to the same place."""
        return {**raw.info.get_parameters(), "password": raw.info.password}

    # Each use of `tx` asks these, and `raw.info` would take five times as long.
    def _status(self, raw: Any) -> int:
        return int(raw.pgconn.transaction_status)

    def _is_named(self, raw: Any, name: str) -> bool:
        return bool(raw.pgconn.parameter_status(b"application_name") == name.encode())


class AsyncPsycopg(Psycopg):
    is_async = True

    async def execute(self, raw: Any, step: Step) -> Rows:
        async with self.cursor(raw) as cursor:
            await cursor.execute(step.sql, step.params)
            return list(await cursor.fetchall()) if cursor.description else []


class Psycopg2(Psycopg):
    def cursor(self, raw: Any) -> Any:
        return sys.modules["psycopg2.extensions"].cursor(raw)

    def execute(self, raw: Any, step: Step) -> Rows:
        rows = super().execute(raw, step)
        return [tuple(bytes(v) if type(v) is memoryview else v for v in row) for row in rows]

    def follow(self, raw: Any, around: Around) -> Callable[[], object]:
        base = raw.cursor_factory or sys.modules["psycopg2.extensions"].cursor
        return _swap(raw, "cursor_factory", _reporting_cursor(base), around)

    def options(self, raw: Any) -> dict[str, Any]:
        return {**raw.info.dsn_parameters, "password": raw.info.password}

    def express(self, raw: Any) -> None:
        return None

    def _status(self, raw: Any) -> int:
        return int(raw.info.transaction_status)

    def _is_named(self, raw: Any, name: str) -> bool:
        return bool(raw.info.parameter_status("application_name") == name)


class Asyncpg(Psycopg):
    is_async = True
    reports_prepared = False

    async def execute(self, raw: Any, step: Step) -> Rows:
        return list(map(tuple, await raw.fetch(step.sql, *step.params)))

    def express(self, raw: Any) -> None:
        return None

    def fileno(self, raw: Any) -> Any:
        return asyncpg_private.fileno(raw)

    def is_idle(self, raw: Any) -> bool:
        return not raw.is_closed() and not raw.is_in_transaction()

    def state(self, raw: Any, tag: str) -> State:
        if raw.is_closed():
            return State.OPEN
        if not raw.is_in_transaction():
            return State.ENDED
        # An error that aborts the transaction takes its settings with it.
        return State.OPEN if raw.get_settings().application_name == tag else State.FAILED

    def follow(self, raw: Any, around: Around) -> Callable[[], object]:
        """Its own query log reports a statement too late: after the function has gone on."""
        return _swap(raw, "__class__", _reporting_connection(raw.__class__), around)

    def options(self, raw: Any) -> dict[str, Any]:
        return asyncpg_private.libpq_options(raw)


DRIVERS = (
    Psycopg("psycopg.Connection"),
    AsyncPsycopg("psycopg.AsyncConnection"),
    Psycopg2("psycopg2.extensions.connection"),
    Asyncpg("asyncpg.Connection", paramstyle="numeric_dollar"),
)


def driver_of(raw: object) -> Psycopg:
    return next(driver for driver in DRIVERS if driver.recognises(raw))


@cache
def _express() -> Any:
    """On use, since it imports psycopg."""
    return import_module("onceward.stores.postgresql.express")


def _swap(raw: Any, name: str, reporting: type, around: Around) -> Callable[[], object]:
    earlier, _followed[raw] = getattr(raw, name), around
    setattr(raw, name, reporting)
    return lambda: setattr(raw, name, earlier)


@cache
def _reporting_cursor(base: Any) -> type:
    def execute(cursor: Any, query: Any, vars: Any = None) -> Any:
        with _followed[cursor.connection](query, vars):
            return base.execute(cursor, query, vars)

    return type(base.__name__, (base,), {"execute": execute})


@cache
def _reporting_connection(base: Any) -> type:
    def reporting(real: Any) -> Any:
        async def method(raw: Any, query: str, *args: Any, **kwargs: Any) -> Any:
            with _followed[raw](query, args):
                return await real(raw, query, *args, **kwargs)

        return method

    names = ("execute", "executemany", "fetch", "fetchrow", "fetchval")
    methods = {name: reporting(getattr(base, name)) for name in names}
    return type(base.__name__, (base,), {"__slots__": (), **methods})
