"""Connections of our own to the PostgreSQL database and schema that an engine reaches.

The URL is not enough: `connect_args`, `creator` and connect events may each change where the
engine ends up. So we have it connect, and look.
"""

import asyncio
import ssl
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event
from typing import Any

from sqlalchemy import Engine
from sqlalchemy.util import greenlet_spawn

from onceward.stores._async.connection import AsyncConnection
from onceward.stores._sync.connection import Connection
from onceward.stores.postgresql import PostgresStore

# Only what the session has changed, since a pooler may refuse these as start-up options.
_SETTINGS = """
select name, setting from pg_settings where name = 'search_path' and source in ('client', 'session')
union all select 'role', current_setting('role') where current_setting('role') <> 'none'
"""


class MirroredStore(PostgresStore):
    """Looks again for each connection, because passwords rotate and primaries move."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def connect(self) -> Connection:  # type: ignore[override]
        return self._mirror().connect()

    async def async_connect(self) -> AsyncConnection:  # type: ignore[override]
        return await (await asyncio.to_thread(self._mirror)).async_connect()

    def listen(self, stop: Event) -> Iterator[str | None]:
        return self._mirror().listen(stop)

    def _mirror(self) -> PostgresStore:
        if not self._engine.dialect.is_async:
            return PostgresStore(self._look())
        with ThreadPoolExecutor(1) as thread:  # This thread may have an event loop already.
            return PostgresStore(thread.submit(asyncio.run, greenlet_spawn(self._look)).result())

    def _look(self) -> dict[str, Any]:
        # A pool of our own: the engine's may be full, or belong to another event loop.
        pool = self._engine.pool.recreate()
        try:
            with closing(pool.connect()) as connection:
                cursor = connection.cursor()
                cursor.execute(_SETTINGS)
                rows = cursor.fetchall()
                options = _libpq_options(self._engine.driver, connection.driver_connection)
        finally:
            pool.dispose()
        for name, value in rows:
            escaped = value.replace("\\", "\\\\").replace(" ", "\\ ")
            options["options"] = f"{options.get('options', '')} -c {name}={escaped}"
        return options


def _libpq_options(driver: str, raw: Any) -> dict[str, Any]:
    if driver == "asyncpg":
        return _asyncpg_options(raw._addr, raw._params)
    given = raw.info.dsn_parameters if driver == "psycopg2" else raw.info.get_parameters()
    return {name: value for name, value in given.items() if value} | {"password": raw.info.password}


def _asyncpg_options(address: Any, params: Any) -> dict[str, Any]:
    host, port = address.rsplit("/.s.PGSQL.", 1) if isinstance(address, str) else address
    sslmode = params.sslmode.name.replace("_", "-") if params.sslmode is not None else "prefer"
    if isinstance(params.ssl, ssl.SSLContext):  # Never check less than the engine does.
        if params.ssl.check_hostname:
            sslmode = "verify-full"
        elif params.ssl.verify_mode == ssl.CERT_REQUIRED:
            sslmode = "verify-ca"
        elif sslmode == "disable":
            sslmode = "require"
    return {
        "host": host,
        "port": port,
        "user": params.user,
        "password": params.password() if callable(params.password) else params.password,
        "dbname": params.database,
        "sslmode": sslmode,
    }
