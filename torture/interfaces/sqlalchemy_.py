"""A SQLAlchemy engine. Money moves through `tx.session`."""

from sqlalchemy import BigInteger, create_engine, make_url
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from torture.interfaces.url import Url, entered, result_of


class Base(DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "accounts"
    id: Mapped[int] = mapped_column("_id", primary_key=True)
    balance: Mapped[int]


class Transfer(Base):
    """Only the ORM believes in this primary key. The table has none."""

    __tablename__ = "transfers"
    name: Mapped[str] = mapped_column(primary_key=True)
    stamp: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    source: Mapped[int]
    target: Mapped[int]
    amount: Mapped[int]


class SQLAlchemy(Url):
    name = "sqlalchemy"
    stores = ("sqlite", "postgresql", "mysql")
    forks = False
    savepoints = ("tx_savepoint", "sql_savepoint", "orm_savepoint")
    drivers = ("sqlite+pysqlite", "postgresql+psycopg", "mysql+pymysql")

    def open(self, url, options):
        url = make_url(url).set(drivername=self.drivers[self.stores.index(self.plan.store)])
        url = url.difference_update_query(["ssl_mode"])  # The drivers name that differently.
        return super().open((create_async_engine if self.is_async else create_engine)(url), options)

    async def transfer(self, tx, name, stamp, source, target, amount):
        for number, change in ((source, -amount), (target, amount)):
            # Read again, since the session knows nothing of a savepoint rolled back in SQL.
            found = tx.session.get(Account, number, with_for_update=True, populate_existing=True)
            (await result_of(found)).balance += change
        tx.session.add(
            Transfer(name=name, stamp=stamp, source=source, target=target, amount=amount)
        )

    def orm_savepoint(self, tx, name):
        return entered(tx.session.begin_nested())


class AsyncSQLAlchemy(SQLAlchemy):
    name = "async-sqlalchemy"
    is_async = True
    drivers = ("sqlite+aiosqlite", "postgresql+asyncpg", "mysql+asyncmy")
