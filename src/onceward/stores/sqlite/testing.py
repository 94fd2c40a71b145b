"""Tests on SQLite."""

from typing import Any

from onceward.stores.sqlite.driver import DriverConnection
from onceward.stores.testing import Testing


class SqliteTesting(Testing):
    is_file = True
    # A copy of the file alone would lack what is still in the WAL.
    before_copying = ("pragma wal_autocheckpoint = 1",)

    def leave_as_failed(self, connection: Any, code: Any, undoes_all: bool) -> None:
        if undoes_all and isinstance(getattr(connection, "raw", None), DriverConnection):
            connection.raw.failed = True
        elif undoes_all:  # It is borrowed from an ORM.
            connection._control.rolled_back = True
