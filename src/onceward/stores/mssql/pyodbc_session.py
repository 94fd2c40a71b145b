"""A session on a pyodbc connection that the application's engine opened."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from onceward.stores.mssql.connection import ROLLBACK
from onceward.stores.mssql.session import Session
from onceward.stores.mssql.stand_in import StandIn


class PyodbcSession(Session):
    def __init__(self, driver: Any) -> None:
        self._driver = driver
        self._autocommit, self._timeout = driver.autocommit, driver.timeout
        # What the thread closes when it ends.
        self._held = [driver]
        super().__init__(StandIn(driver), partial(_close, self._held))

    def give_back(self) -> None:
        """Leave the connection open, and in the mode that it came in."""
        self._call(partial(self._set, self._autocommit, self._timeout))
        self._held.clear()
        self.close()

    @contextmanager
    def _new_cursor(self, timeout: float | None) -> Iterator[Any]:
        self._set(True, math.ceil(timeout or self._timeout))
        cursor = self._driver.cursor()
        try:
            yield cursor
        finally:
            with suppress(Exception):  # On a broken link it would hide the statement's error.
                cursor.close()

    def _set(self, autocommit: bool, timeout: int) -> None:
        if self._driver.autocommit != autocommit:
            self._driver.autocommit = autocommit
        if self._driver.timeout != timeout:
            self._driver.timeout = timeout


def _close(held: list[Any]) -> None:
    for driver in held:
        with closing(driver):
            # ODBC's own pool may keep the session, and with it our transaction and its locks.
            driver.execute(ROLLBACK).close()
