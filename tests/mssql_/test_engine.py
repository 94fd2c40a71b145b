"""What is particular to a SQLAlchemy engine on pyodbc. The conformance suite has the rest."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from sqlalchemy import create_engine, event, select, text
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import onceward
from onceward.stores.mssql.pyodbc_connection import SETTINGS
from tests.pairs import pair_named
from tests.support import deliver


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    turn: Mapped[int] = mapped_column(primary_key=True)
    n: Mapped[int] = mapped_column(unique=True)


@pytest.fixture
def engine(url):
    engine = create_engine(pair_named("mssql+sqlalchemy+pyodbc")._engine_url(url))
    with engine.begin() as connection:
        connection.exec_driver_sql(
            "create table orders (turn int identity primary key, n int unique)"
        )
    yield engine
    assert engine.pool.checkedout() == 0
    engine.dispose()


@pytest.fixture
def db(engine):
    with onceward.Database(engine) as db:
        db.migrate()
        yield db


def order(tx, n, turn=None):
    tx.session.add(Order(n=n, turn=turn))
    tx.enqueue("events", n, key="a")
    tx.session.flush()


def test_a_failed_savepoint_takes_only_its_own_rows_and_messages(db, backend, url):
    def work(tx):
        order(tx, 1)
        for block in (tx.savepoint, tx.session.begin_nested):
            with suppress(IntegrityError), block():
                order(tx, 2)
                order(tx, 1, turn=50)  # SQLAlchemy must be able to turn IDENTITY_INSERT off again.
        with tx.session.begin_nested():
            order(tx, 3)
        return tx.session.scalars(select(Order.n).order_by(Order.n)).all()

    assert db.run(work) == backend.values("orders") == [m.payload for m in deliver(db)] == [1, 3]


def test_a_swallowed_error_or_an_ended_transaction_commits_nothing(db, backend):
    def swallow(tx):
        with suppress(Exception):
            tx.connection.execute("insert into orders (n) values (?)", 1)

    for then, error in [
        (swallow, onceward.TransactionError),
        (lambda tx: tx.connection.rollback(), onceward.TransactionEnded),
        (lambda tx: tx.session.execute(text("select 1; rollback")), onceward.TransactionEnded),
        (lambda tx: tx.session.execute(text("select 1; commit")), onceward.TransactionEnded),
        (lambda tx: tx.session.execute(text("use master")), onceward.TransactionError),
    ]:
        with pytest.raises(error):
            db.run(lambda tx, then=then: (order(tx, 1), then(tx)))
        assert backend.count("orders") == backend.count("onceward_messages") == 0


def test_a_failed_procedure_is_replayed_unless_it_committed(db, backend):
    backend.query(
        "create procedure settle @commits bit as begin "
        "while @commits = 1 and @@trancount > 0 commit; throw 50704, 'busy', 1; end"
    )
    attempts = []

    def work(tx, commits):
        attempts.append(commits)
        order(tx, commits)
        if attempts.count(commits) == 1:
            tx.session.execute(text(f"exec settle {commits}"))

    db.run(work, 0)
    with pytest.raises(onceward.TransactionEnded):
        db.run(work, 1)
    assert (attempts, backend.values("orders")) == ([0, 0, 1], [0, 1])


def test_a_deadlock_replays_even_if_it_is_caught(db, backend):
    for table in "ab":
        backend.create(table, 0)
    both, attempts = threading.Barrier(2, timeout=60), []

    def work(tx, first, second):
        attempts.append(first)
        tx.session.execute(text(f"update {first} set n = n + 1"))
        if attempts.count(first) == 1:
            both.wait()
        with suppress(DBAPIError), tx.session.begin_nested():
            tx.session.execute(text(f"update {second} set n = n + 1"))

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda tables: db.run(work, *tables), ["ab", "ba"]))
    assert len(attempts) > 2
    assert backend.values("a") == backend.values("b") == [2]


def test_a_connection_goes_back_as_it_came_or_not_at_all(db, engine):
    def look():
        with engine.connect() as connection:
            level, aborts, _ = connection.exec_driver_sql(SETTINGS).one()
            driver = connection.connection.dbapi_connection
            spid, day = connection.exec_driver_sql("select @@spid, @@datefirst").one()
            return spid, (level, aborts, day, type(driver), driver.autocommit, driver.timeout)

    spid, settings = look()
    db.run(order, 1, isolation="repeatable read", statement_timeout=30)
    with pytest.raises(IntegrityError):
        db.run(order, 1, isolation="repeatable read")
    assert look() == (spid, settings)
    kept = db.run(lambda tx: (tx.execute("set datefirst 3"), tx.connection)[1])
    assert look()[1] == settings
    with pytest.raises(onceward.TransactionError, match="is over"):
        kept.execute("select 1")


def test_a_begin_listeners_write_is_part_of_the_transaction(db, engine, backend):
    @event.listens_for(engine, "begin")
    def audit(connection):
        connection.exec_driver_sql("insert into orders (n) values (7)")

    with pytest.raises(ZeroDivisionError):
        db.run(lambda tx: 1 / 0)
    assert backend.values("orders") == []
    db.run(order, 1)
    assert backend.values("orders") == [7, 1]


def test_a_transactional_handler_writes_through_its_session(db, backend):
    db.run(lambda tx: tx.enqueue_many("orders", [1, 2], key="a"))
    worker = onceward.Worker(db)

    @worker.handler("orders", transactional=True)
    def place(tx, message):
        tx.session.add(Order(n=message.payload))

    worker.run(until_idle=True)
    assert (backend.values("orders"), backend.count("onceward_messages")) == ([1, 2], 0)
