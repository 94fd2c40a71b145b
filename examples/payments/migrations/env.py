import asyncio

from alembic import context
from models import Base, engine

from onceward.integrations.alembic import ignore_tables


def migrate(connection=None, **offline):
    context.configure(
        connection,
        target_metadata=Base.metadata,
        include_name=ignore_tables(),
        transaction_per_migration=True,
        **offline,
    )
    with context.begin_transaction():
        context.run_migrations()


async def migrate_online():
    async with engine.connect() as connection:
        await connection.run_sync(migrate)
    await engine.dispose()


if context.is_offline_mode():
    migrate(url=engine.url, literal_binds=True)
else:
    asyncio.run(migrate_online())
