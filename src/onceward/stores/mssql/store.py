"""The store for SQL Server and Azure SQL, on mssql-python."""

from functools import partial

import mssql_python

from onceward.stores.mssql.connection import MssqlConnection
from onceward.stores.mssql.odbc_store import OdbcStore
from onceward.stores.mssql.own_session import OwnSession
from onceward.stores.mssql.url import connection_string


class MssqlStore(OdbcStore):
    def __init__(self, target: str) -> None:
        self.log_in = log_in = partial(OwnSession, target)
        super().__init__(lambda dialect: MssqlConnection(log_in(), dialect), mssql_python.Error)


def open_store(location: str) -> MssqlStore:
    return MssqlStore(connection_string(location))
