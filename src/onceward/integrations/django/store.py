"""One of Django's DATABASES, as a store that lends each thread's own connection."""

from collections.abc import Iterator
from threading import Event
from typing import NoReturn

from django.db import Error, connections

from onceward.errors import ConfigurationError, TransactionError
from onceward.integrations.borrowed.store import BorrowedStore, controlled_drivers
from onceward.integrations.django.connection import (
    DjangoConnection,
    SharedConnection,
    TestCaseConnection,
)
from onceward.integrations.django.django_private import is_in_test_case
from onceward.integrations.django.instances import remember_instances
from onceward.integrations.django.reconnecting import is_in_memory
from onceward.integrations.django.route import schema_of
from onceward.stores.base import Store
from onceward.stores.borrowing import Origin
from onceward.stores.threaded import ThreadedConnection


class DjangoStore(BorrowedStore):
    """It reads the settings at each use, because the test runner changes them."""

    error = Error
    remember = staticmethod(remember_instances)

    def __init__(self, alias: str) -> None:
        if alias not in connections:
            raise ConfigurationError(f"DATABASES has no {alias!r}. It has {list(connections)}.")
        wrapper = connections[alias]
        if not controlled_drivers(wrapper.vendor):
            raise ConfigurationError(
                f"DATABASES[{alias!r}] is {wrapper.vendor}. With Django, Onceward needs "
                "PostgreSQL, MySQL, MariaDB or SQLite."
            )
        super().__init__(wrapper.vendor, schema_of(wrapper))
        self._alias = alias

    def connect(self) -> DjangoConnection:
        wrapper = connections[self._alias]
        self.borrowing.check_after_fork(self.native)
        if is_in_test_case(wrapper):
            return TestCaseConnection(wrapper, self.dialect.schema)
        # Not get_autocommit(), which would connect.
        autocommit = wrapper.autocommit if wrapper.connection else True
        if wrapper.in_atomic_block or not (autocommit and wrapper.settings_dict["AUTOCOMMIT"]):
            raise TransactionError(
                "Onceward cannot replay a part of a transaction, and this call is inside an atomic "
                "block or has autocommit off. Make its atomic the outermost. With ATOMIC_REQUESTS, "
                "put it on the view too, or mark the view @transaction.non_atomic_requests."
            )
        return DjangoConnection(wrapper, self.dialect.schema)

    async def async_connect(self) -> ThreadedConnection:
        raise ConfigurationError("Django's transactions are not async. Use sync_to_async.")

    def prepare(self) -> None:
        wrapper = connections[self._alias]
        for sql in () if wrapper.in_atomic_block else self.borrowing.preparation:
            with wrapper.cursor() as cursor:
                cursor.execute(sql)

    def native(self) -> Store:
        wrapper = connections[self._alias]
        if is_in_memory(wrapper):
            return _InMemoryStore(self._alias)
        if wrapper.Database.__name__ == "psycopg2":
            return _OpenedByDjango(self._alias).in_schema(self.dialect.schema)
        # What Django sets on each connection, where the database has such a setting.
        role = wrapper.settings_dict["OPTIONS"].get("assume_role")
        origin = Origin((), wrapper.get_connection_params(), role=role, foreign_keys=True)
        return self.borrowing.own_store(origin)


class _OpenedByDjango(DjangoStore):
    """For psycopg2: our own driver needs psycopg 3, and installing that would switch Django."""

    lent = False

    def connect(self) -> DjangoConnection:
        return SharedConnection(connections.create_connection(self._alias), self.dialect.schema)

    async def async_connect(self) -> ThreadedConnection:
        return await ThreadedConnection.open(self.connect)

    def listen(self, stop: Event) -> Iterator[str | None]:
        return iter(())


class _InMemoryStore(_OpenedByDjango):
    """Refuses only on use, so that a test can import a module that sets up a relay."""

    def connect(self) -> NoReturn:
        raise ConfigurationError(
            "A Worker or Admin cannot share an in-memory SQLite database. For tests, use "
            "onceward.testing.drain, or name a file in DATABASES[alias]['TEST']['NAME']."
        )
