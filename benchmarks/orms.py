"""What a message adds to an ORM's own transaction of one row.

Each ORM and database has a process of its own, since Django is configured once in a process.
"""

import asyncio
import subprocess
import sys
from contextlib import closing
from functools import partial
from itertools import count
from time import perf_counter

import onceward
from benchmarks.harness import compare, django_databases
from benchmarks.queues import ORDERS, payloads
from tests.backends import backend_class, backend_of

COMMITS, ROUNDS = 300, 15
OUTBOX = "create table outbox (id bigint primary key, payload json)"
# For SQLAlchemy: the sync driver and the async one.
DRIVERS = {
    "postgresql": ("psycopg", "asyncpg"),
    "mysql": ("mysqldb", "asyncmy"),
    "sqlite": ("pysqlite", "aiosqlite"),
}
[[PAYLOAD, *_]] = payloads(1)
numbers = count()


def django_cases(url):
    import django
    from django.conf import settings

    settings.configure(DATABASES=django_databases(url))
    django.setup()
    from django.db import models, transaction

    from onceward.integrations.django import atomic, enqueue

    class Order(models.Model):
        id = models.BigIntegerField(primary_key=True)
        total = models.IntegerField()

        class Meta:
            app_label, db_table = "shop", "orders"

    class Outbox(models.Model):
        id = models.BigIntegerField(primary_key=True)
        payload = models.JSONField()

        class Meta:
            app_label, db_table = "shop", "outbox"

    def row(number):
        Order.objects.create(id=number, total=1999)

    def two_rows(number):
        row(number)
        Outbox.objects.create(id=number, payload=PAYLOAD)

    def row_and_message(number):
        row(number)
        enqueue("events", PAYLOAD, key=number)

    own = transaction.atomic
    return atomic(row_and_message), own(row_and_message), own(row), own(two_rows)


def sqlalchemy_models():
    from sqlalchemy import JSON, BigInteger
    from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

    class Base(DeclarativeBase):
        id: Mapped[int] = mapped_column(BigInteger, primary_key=True, autoincrement=False)

    class Order(Base):
        __tablename__ = "orders"
        total: Mapped[int]

    class Outbox(Base):
        __tablename__ = "outbox"
        payload = mapped_column(JSON)

    return lambda n: Order(id=n, total=1999), lambda n: Outbox(id=n, payload=PAYLOAD)


def engine_url(url, *, is_async):
    store, _, rest = url.partition(":")
    return f"{store}+{DRIVERS[store][is_async]}:{rest}"


def sqlalchemy_cases(url):
    from sqlalchemy import create_engine
    from sqlalchemy.orm import sessionmaker

    order, outbox = sqlalchemy_models()
    engine = create_engine(engine_url(url, is_async=False))
    sessions = sessionmaker(engine)

    @onceward.Database(engine).transaction
    def replayed(tx, number):
        tx.session.add(order(number))
        tx.enqueue("events", PAYLOAD, key=number)

    def joined(number):
        with sessions.begin() as session:
            session.add(order(number))
            onceward.join(session).enqueue("events", PAYLOAD, key=number)

    def own(rows, number):
        with sessions.begin() as session:
            session.add_all(row(number) for row in rows)

    return replayed, joined, partial(own, [order]), partial(own, [order, outbox])


def async_sqlalchemy_cases(url):
    from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

    order, outbox = sqlalchemy_models()
    engine = create_async_engine(engine_url(url, is_async=True))
    sessions = async_sessionmaker(engine)

    @onceward.AsyncDatabase(engine).transaction
    async def replayed(tx, number):
        tx.session.add(order(number))
        tx.enqueue("events", PAYLOAD, key=number)

    async def joined(number):
        async with sessions.begin() as session:
            session.add(order(number))
            await onceward.join(session).enqueue("events", PAYLOAD, key=number)

    async def own(rows, number):
        async with sessions.begin() as session:
            session.add_all(row(number) for row in rows)

    return replayed, joined, partial(own, [order]), partial(own, [order, outbox])


ORMS = {
    "Django": django_cases,
    "SQLAlchemy": sqlalchemy_cases,
    "async SQLAlchemy": async_sqlalchemy_cases,
}


async def repeat(commit):
    for _ in range(COMMITS):
        await commit(next(numbers))


def microseconds(commit, runner):
    started = perf_counter()
    if runner:
        runner.run(repeat(commit))
    else:
        for _ in range(COMMITS):
            commit(next(numbers))
    return (perf_counter() - started) / COMMITS * 1e6


def run_case(orm, url):
    runner = asyncio.Runner() if orm.startswith("async") else None
    replayed, joined, one, two = (partial(microseconds, each, runner) for each in ORMS[orm](url))
    ours = {"a row and a message, replayable": replayed, "a row and a message, joined": joined}
    own = {"a row, the ORM alone": one, "a row and an outbox row, the ORM alone": two}
    compare(f"{orm} on {url.partition(':')[0]}", "µs", ours, own, ROUNDS, lower_is_better=True)
    assert backend_of(url).count("onceward_messages") == 2 * ROUNDS * COMMITS


def run(store, _):
    with backend_class(store).server() as server:
        for orm in ORMS:
            url = server.create_database()
            with closing(onceward.Database(url)) as db:
                db.migrate()
                for table in (ORDERS, OUTBOX):
                    backend_of(url).query(table)
            subprocess.run([sys.executable, "-m", __name__, orm, url], check=True)
            server.drop_database(url)


BENCHMARKS = {f"orms-{store}": partial(run, store) for store in DRIVERS}

if __name__ == "__main__":
    run_case(*sys.argv[1:])
