"""A session of our own, on mssql-python."""

import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import mssql_python
from mssql_python.exceptions import raise_exception

from onceward.stores.base import REPLY_TIMEOUT
from onceward.stores.mssql.exiting import in_driver
from onceward.stores.mssql.raw import Raw
from onceward.stores.mssql.session import Session
from onceward.stores.mssql.url import without_database

_LOGIN_FAILED, _CANNOT_OPEN_DATABASE = 18456, 4060


class OwnSession(Session):
    in_driver = staticmethod(in_driver)

    def __init__(self, target: str) -> None:
        # The driver's pool would keep a closed connection alive, with its transaction and locks.
        mssql_python.pooling(enabled=False)
        with in_driver(threading.current_thread()):
            raw = _log_in(target)
        super().__init__(raw, raw.close)

    @contextmanager
    def _new_cursor(self, timeout: float | None) -> Iterator[Any]:
        self.raw.timeout = math.ceil(timeout or 0)
        with self._unmasking():
            if self.needs_reset:
                self.raw.reset()
                self.needs_reset = False
            with closing(self.raw.unwatched_cursor()) as cursor:
                yield cursor

    @contextmanager
    def _unmasking(self) -> Iterator[None]:
        """Raise the real error where the driver reports only the warning that came before it."""
        try:
            yield
        except mssql_python.Error as error:
            if (error.sqlstate or "").startswith("01"):
                with closing(self.raw.unwatched_cursor()) as cursor:
                    number = cursor.execute("select @@error").fetchval()
                if number:
                    text = f"Error {number} followed a warning: {error.ddbc_error}"
                    raise_exception("HY000", text, native_error=number)
            raise


def _log_in(target: str) -> Raw:
    connect = partial(Raw, autocommit=True, timeout=int(REPLY_TIMEOUT))
    try:
        return connect(target)
    except mssql_python.Error as error:
        if error.native_error != _LOGIN_FAILED:
            raise
        # A database that is starting or failing over says the same as a wrong password. The
        # driver drops the second diagnostic, so ask whether the login alone is accepted.
        try:
            connect(without_database(target)).close()
        except mssql_python.Error:
            raise error from None
        raise mssql_python.OperationalError(
            "Cannot open the database",
            "The login is right, but the database is not ready, is missing, or is closed to it.",
            native_error=_CANNOT_OPEN_DATABASE,
        ) from error
