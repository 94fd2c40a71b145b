"""The store behind `Database(engine)` and `AsyncDatabase(async_engine)`."""

import os
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Engine, QueuePool, event
from sqlalchemy.exc import DisconnectionError, ResourceClosedError, SQLAlchemyError

from onceward.detect.chain import is_a
from onceward.detect.databases import Fault
from onceward.detect.databases.drivers import driver_error
from onceward.errors import ConfigurationError
from onceward.integrations.borrowed.store import BorrowedStore, controlled_drivers
from onceward.integrations.sqlalchemy.connection import (
    AsyncEngineConnection,
    EngineConnection,
    report_error,
)
from onceward.integrations.sqlalchemy.makers import Sessions
from onceward.integrations.sqlalchemy.objects import remember_objects
from onceward.integrations.sqlalchemy.route import connect_apart, look
from onceward.integrations.sqlalchemy.sqlalchemy_private import max_overflow
from onceward.stores import SCHEMES, unsupported
from onceward.stores.base import Store
from onceward.stores.borrowing import Origin

_latest: WeakKeyDictionary[object, dict[str, Any]] = WeakKeyDictionary()


def _note_arguments(dialect: object, _record: object, _args: object, options: Any) -> None:
    """Unlike the URL, these include `connect_args` and what the application's listeners add."""
    _latest[dialect] = options


class EngineStore(BorrowedStore):
    remember = staticmethod(remember_objects)

    def __init__(self, given: object) -> None:
        self._sessions = Sessions(given)
        self._given = self._sessions.engine
        is_async = is_a(self._given, "sqlalchemy.ext.asyncio", "AsyncEngine")
        engine = self._given.sync_engine if is_async else self._given
        if not isinstance(engine, Engine):
            raise unsupported(engine)
        if engine.driver not in controlled_drivers(engine.name):
            names = sorted(set(SCHEMES.values()))
            known = [f"{name}+{driver}" for name in names for driver in controlled_drivers(name)]
            raise ConfigurationError(
                f"An engine must use one of {', '.join(known)}; got {engine.name}+{engine.driver}."
            )
        super().__init__(engine.name)
        # Some of our statements run on the driver's own cursor.
        self.error = (SQLAlchemyError, engine.dialect.loaded_dbapi.Error)
        self._engine, self._pid = engine, os.getpid()
        args, options = engine.dialect.create_connect_args(engine.url)
        connect, latest = partial(connect_apart, engine), partial(_latest.get, engine.dialect)
        self._origin = Origin(
            args, dict(options), partial(look, engine), connect=connect, latest=latest
        )
        # Now, to refuse a database that only this engine can reach.
        self._file = None if self.remote else self.borrowing.own_store(self._origin)
        if not event.contains(engine.dialect, "handle_error", report_error):
            event.listen(engine.dialect, "handle_error", report_error)
            event.listen(engine.dialect, "do_connect", _note_arguments)
        # Other pools would close connections that are in use, and an async one needs its loop.
        if type(engine.pool) is QueuePool:
            self.borrowing.close_before_fork(self, engine.dispose)

    def connect(self) -> EngineConnection:
        if self._engine.dialect.is_async:
            raise ConfigurationError(
                "Database was given an async engine. Use AsyncDatabase, or create_engine."
            )
        self._leave_parents_pool()
        try:
            connection = self._engine.connect()
        except ResourceClosedError as error:
            # A dialect that loses its first connection may catch that, and try to go on.
            raise DisconnectionError("The connection was lost as it was being set up.") from error
        return EngineConnection(connection, self.dialect, self._sessions)

    async def async_connect(self) -> AsyncEngineConnection:
        if self._given is self._engine:
            raise ConfigurationError(
                "AsyncDatabase was given a sync engine. Use Database, or create_async_engine."
            )
        self._leave_parents_pool()
        bind = await self._given.connect()
        inner = await bind.run_sync(EngineConnection, self.dialect, self._sessions, bind)
        return AsyncEngineConnection(inner)

    def fault(self, error: BaseException) -> Fault | None:
        if (fault := super().fault(error)) or not self.remote:
            return fault
        if isinstance(error, DisconnectionError):
            return Fault.UNAVAILABLE
        wrapped = driver_error(error, "sqlalchemy.exc", "DBAPIError")
        return Fault.UNAVAILABLE if wrapped and wrapped.connection_invalidated else None

    def connections_for_handlers(self) -> int | None:
        """Half of the overflow is left for the application, and for plain handlers."""
        pool = self._engine.pool
        if not isinstance(pool, QueuePool) or (overflow := max_overflow(pool)) < 0:
            return None
        return pool.size() + overflow // 2

    def native(self) -> Store:
        return self._file or self.borrowing.own_store(self._origin)

    def prepare(self) -> None:
        if self._file:
            self._file.prepare()

    def _leave_parents_pool(self) -> None:
        if self._pid != os.getpid():
            self.borrowing.check_after_fork(self.native)
            self._engine.dispose(close=False)
            self._pid = os.getpid()
