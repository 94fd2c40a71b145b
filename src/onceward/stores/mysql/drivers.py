"""PyMySQL, mysqlclient, aiomysql and asyncmy: how each runs a statement, and is listened to."""

import sys
from collections.abc import Callable
from typing import Any

from onceward.stores.borrowing import Driver, no_transaction
from onceward.stores.calls import Rows
from onceward.stores.dialect import Step
from onceward.stores.mysql.drivers_private import without_warnings

_MULTI_STATEMENTS = 1 << 16
_NO_BACKSLASH_ESCAPES = 512


class Pymysql(Driver):
    def wait(self, result: Any) -> Any:
        """For what one of the driver's methods returned."""
        return result

    def as_method(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The reverse: what the driver can call in place of one of its methods."""
        return function

    def takes_scripts(self, raw: Any) -> bool:
        return bool(raw.client_flag & _MULTI_STATEMENTS)

    def backslash_escapes(self, raw: Any) -> bool:
        return not raw.server_status & _NO_BACKSLASH_ESCAPES


class Mysqlclient(Pymysql):
    def backslash_escapes(self, raw: Any) -> bool:
        return bool(raw.string_literal(b"\\") != b"'\\'")


class Aiomysql(Pymysql):
    """Only SQLAlchemy lends an async connection, and it runs our plain code in a greenlet."""

    is_async = True

    def cursor(self, raw: Any) -> Any:
        module, name = self._cursor
        return without_warnings(getattr(sys.modules[module], name))(raw)

    async def execute(self, raw: Any, step: Step) -> Rows:
        cursor = self.cursor(raw)
        try:
            if raw.get_autocommit():
                await cursor.execute("do 0")  # The status is stale after a deadlock.
                if not in_transaction(raw):
                    raise no_transaction()
            await cursor.execute(step.sql)
            return list(await cursor.fetchall()) if cursor.description else []
        finally:
            await cursor.close()

    def wait(self, result: Any) -> Any:
        return sys.modules["sqlalchemy.util"].await_only(result)

    def as_method(self, function: Callable[..., Any]) -> Callable[..., Any]:
        spawn = sys.modules["sqlalchemy.util"].greenlet_spawn
        return lambda *args, **kwargs: spawn(function, *args, **kwargs)

    def takes_scripts(self, raw: Any) -> bool:
        return True


DRIVERS = (
    Pymysql("pymysql.connections.Connection", "pymysql.cursors.Cursor"),
    Mysqlclient("MySQLdb.connections.Connection", "MySQLdb.cursors.Cursor"),
    Aiomysql("aiomysql.connection.Connection", "aiomysql.cursors.Cursor"),
    Aiomysql("asyncmy.connection.Connection", "asyncmy.cursors.Cursor"),
)


def driver_of(raw: object) -> Pymysql:
    return next(driver for driver in DRIVERS if driver.recognises(raw))


def in_transaction(raw: Any) -> bool:
    """Whether an async driver's next statement will be part of one, as of its last reply."""
    return bool(not raw.get_autocommit() or raw.get_transaction_status())
