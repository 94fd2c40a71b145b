"""A store with connections of our own, from whichever driver opens them."""

from collections.abc import Callable

from onceward.detect.databases import Fault, mssql
from onceward.stores.base import Store
from onceward.stores.mssql.connection import MssqlConnection
from onceward.stores.mssql.dialect import MssqlDialect, dialect
from onceward.stores.mssql.faults import Abandoned, fault_of, is_lock_timeout
from onceward.stores.threaded import ThreadedConnection


class OdbcStore(Store):
    dialect: MssqlDialect = dialect

    def __init__(
        self, connect: Callable[[MssqlDialect], MssqlConnection], error: type[Exception]
    ) -> None:
        self._connect, self.error = connect, (error, Abandoned)
        self._checked = False

    def connect(self) -> MssqlConnection:
        connection = self._connect(self.dialect)
        if not self._checked:
            connection.check_snapshot_reads()
            self._checked = True
        return connection

    async def async_connect(self) -> ThreadedConnection:
        return await ThreadedConnection.open(self.connect)

    def fault(self, error: BaseException) -> Fault | None:
        return fault_of(error)

    def wait(self, error: Exception) -> float | None:
        return mssql.hint(error)

    def needs_replay(self, error: Exception) -> bool:
        return not is_lock_timeout(error) and super().needs_replay(error)
