"""Working on a PostgreSQL connection that the application, or its ORM, opened."""

from collections.abc import Callable
from typing import Any

from onceward.detect.databases import Fault, postgresql_fault
from onceward.detect.databases.drivers import driver_error
from onceward.errors import MissingDriver
from onceward.message.outgoing import Batch
from onceward.stores.base import Store
from onceward.stores.borrowing import Borrowing, Exchange, Look, Origin, SavepointSql
from onceward.stores.calls import AnyCall, Rows
from onceward.stores.dialect import Dialect
from onceward.stores.postgresql.control import PostgresControl
from onceward.stores.postgresql.drivers import DRIVERS
from onceward.stores.postgresql.operations import session
from onceward.stores.postgresql.search_path import Homes
from onceward.stores.postgresql.session_settings import repeatable_changes
from onceward.stores.sqlstates import sqlstate


class PostgresBorrowing(Borrowing):
    drivers = DRIVERS
    savepoint = SavepointSql(abandon=None)  # Any error has doomed the transaction already.
    controlled = ("psycopg", "psycopg2", "asyncpg")
    control = PostgresControl
    settings_of = staticmethod(repeatable_changes)

    def is_joinable(self, raw: Any, execute: object) -> bool:
        if hasattr(raw, "is_in_transaction"):  # asyncpg never begins one by itself.
            return bool(raw.is_in_transaction())
        return not raw.autocommit or raw.info.transaction_status != 0

    def first_join(self) -> Exchange[tuple[Dialect, bool]]:
        if self.dialect.schema is not None:
            return self.dialect, True
        homes = Homes((yield session.list_homes()))
        return self.dialect.in_schema(homes.choose()), homes.certain is not None

    def insert_joined(self, calls: list[AnyCall], batch: Batch, wake: list[str]) -> Exchange[None]:
        yield from super().insert_joined(calls, batch, wake)
        # Inside the transaction, for want of a hook after it; rare enough not to slow commits.
        if wake:
            yield session.wake_joined(wake)

    def locate(self, run: Callable[[AnyCall], Rows], look: Look | None) -> Dialect | None:
        if self.dialect.schema is not None:
            return self.dialect
        homes = Homes(rows := run(session.list_homes()))
        if look is None:
            home = homes.at_first or homes.certain
        elif len(rows) == 1 and homes.now:
            home = homes.now
        else:
            sql = self.dialect.steps(session.backend_pid(), "numeric_dollar")[0].sql
            home = look(sql, lambda rows, _: rows[0][1]) if rows else None
        return self.dialect.in_schema(home) if home else None

    def fault(self, error: BaseException) -> Fault | None:
        if "already closed" in str(driver_error(error, "psycopg2", "InterfaceError")):
            return Fault.UNAVAILABLE  # Its word for every use of a lost connection but the first.
        return postgresql_fault(error)

    def is_lock_timeout(self, error: BaseException) -> bool:
        # After a deadlock the transaction lives too, but the locks at fault may be earlier ones.
        return sqlstate(error) == "55P03"

    def own_store(self, origin: Origin) -> Store:
        try:
            from onceward.stores.postgresql.mirror import store_like
        except ImportError as error:
            raise MissingDriver(
                f"Workers and Admin connect with psycopg 3 ({error}). "
                "Install Onceward's [postgresql] extra."
            ) from error
        return store_like(origin, self.dialect)
