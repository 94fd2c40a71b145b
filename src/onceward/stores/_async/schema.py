"""Creates the schema, and refuses to work on any other version of it."""

from onceward.errors import SchemaError
from onceward.stores._async.connection import AsyncConnection
from onceward.stores.base import Mode
from onceward.stores.dialect import SCHEMA_VERSION, Dialect


async def check_schema(connection: AsyncConnection) -> None:
    if not await _is_current(connection):
        raise SchemaError(
            "This database has no Onceward tables. Run `onceward migrate`, or call db.migrate()."
        )


async def migrate(connection: AsyncConnection, dialect: Dialect) -> bool:
    await connection.begin(Mode("read committed", timeout=60), "migrate")
    await connection.run(("lock_schema",))
    missing = not await _is_current(connection)
    await connection.commit([(name,) for name in dialect.schema] if missing else [])
    return missing


async def _is_current(connection: AsyncConnection) -> bool:
    [tables] = await connection.run(("find_schema",))
    if not tables:
        return False
    [[(version,)]] = await connection.run(("schema_version",))
    if version != SCHEMA_VERSION:
        raise SchemaError(
            f"This database has Onceward schema version {version}, and this release knows only "
            f"version {SCHEMA_VERSION}. Upgrade Onceward to the newer release that migrated it."
        )
    return True
