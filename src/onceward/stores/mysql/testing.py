"""Tests on MySQL."""

from contextlib import suppress
from typing import Any

from onceward.stores.base import State
from onceward.stores.testing import Testing


class MysqlTesting(Testing):
    def leave_as_failed(self, connection: Any, code: Any, undoes_all: bool) -> None:
        import pymysql

        if lent := getattr(getattr(connection, "_control", None), "link", None):
            # Without the server, since an async driver cannot be asked from here.
            error = lent.OperationalError(code, "An injected fault")
            if lent.state and (undoes_all or lent.undoes_all(error)):
                lent.state, lent.failure = State.FAILED, error
            return
        link = connection.raw
        if undoes_all or (code == 1205 and link.facts.timeout_undoes_all):
            # Past our own tracking, as the server's rollback is.
            pymysql.Connection.query(link, "rollback")
        with suppress(pymysql.Error):
            link.query(f"signal sqlstate 'HY000' set mysql_errno = {code}")
