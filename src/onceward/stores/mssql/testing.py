"""Tests on SQL Server."""

from contextlib import closing
from typing import Any

from onceward.retrying import backoff, retry
from onceward.stores.testing import Testing


class MssqlTesting(Testing):
    create = (
        *Testing.create,
        # Babelfish has it on already, and no ALTER DATABASE.
        "if (select is_read_committed_snapshot_on from sys.databases where name = '{0}') = 0 "
        "exec('alter database {0} set read_committed_snapshot on')",
    )

    def drop_database(self, store: Any, name: str) -> None:
        """It cannot be dropped while in use, and a session takes a moment to end."""
        users = f"select session_id from sys.dm_exec_sessions where database_id = db_id('{name}')"

        @retry(on=store.error, attempts=10, backoff=backoff.fixed(0.2))
        def drop() -> None:
            for (session,) in self.execute(store, f"{users} and session_id > 0")[0].rows:
                self.execute(store, f"kill {session}")
            self.execute(store, f"drop database {name}")

        drop()

    def execute(self, store: Any, sql: str) -> Any:
        # The store's connections refuse `master`, which reads no snapshots, and any SQL between
        # transactions.
        with closing(store.log_in()) as session:
            return session.send(sql)

    def leave_as_failed(self, connection: Any, code: Any, undoes_all: bool) -> None:
        if control := getattr(connection, "_control", None):  # It is an ORM's.
            connection = control._connection
        # After any error, since our sessions set XACT_ABORT.
        connection._failure = Exception(f"Error {code}")
