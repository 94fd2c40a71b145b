"""An ORM's transaction on psycopg 3, whose BEGIN and COMMIT we send ourselves."""

from contextlib import contextmanager

import pytest
from sqlalchemy import create_engine, event
from sqlalchemy.exc import IntegrityError

import onceward
from onceward.testing import Cut, FaultProxy
from tests.servers import MissingServer
from tests.servers.pgbouncer import pgbouncer
from tests.support import count, deliver, query, skip_for_missing

PREPARED = "select count(*) from pg_prepared_statements where name like 'onceward%'"


@pytest.fixture
def url(postgres_url):
    with onceward.Database(postgres_url) as db:
        db.migrate()
    query(postgres_url, "create table orders (id int unique deferrable initially deferred)")
    return postgres_url


@contextmanager
def through_engine(url, **options):
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"), **options)
    yield engine, onceward.Database(engine)
    engine.dispose()


def order(tx, number):
    tx.execute(f"insert into orders values ({number})")
    tx.enqueue("events", number, key="clé")


def test_a_row_and_a_message_take_three_round_trips(url):
    with FaultProxy(url) as proxy, through_engine(proxy.url) as (_, db):
        db.run(order, 1)
        cut = proxy.cut(Cut.REPLY_LOST, step=100)
        db.run(order, 2)
        assert cut.steps == 3


def test_the_engines_isolation_level_holds(url):
    with through_engine(url, isolation_level="SERIALIZABLE") as (_, db):
        level = db.run(lambda tx: tx.execute("show transaction_isolation").scalar())
    assert level == "serializable"


def test_an_error_at_commit_is_the_orms(url):
    with through_engine(url) as (_, db):
        db.run(order, 1)
        with pytest.raises(IntegrityError):
            db.run(order, 1)
        db.run(order, 2)
    assert [message.payload for message in deliver(url)] == [1, 2]


def test_a_commit_listener_still_runs_inside_the_transaction(url):
    with through_engine(url) as (engine, db):
        db.run(order, 1)
        event.listen(engine, "commit", lambda _: 1 / 0, once=True)
        with pytest.raises(ZeroDivisionError):
            db.run(order, 2)
    assert count(url, "orders") == 1


def test_a_client_encoding_other_than_utf8_keeps_a_key_whole(url):
    with through_engine(url, client_encoding="latin1") as (_, db):
        db.run(order, 1)
    assert [message.key for message in deliver(url)] == ["clé"]


@pytest.mark.parametrize("pooled", [False, True])
def test_statements_are_prepared_only_on_a_direct_connection(url, pooled):
    try:
        with pgbouncer(url, 1) as pooler, through_engine(pooler if pooled else url) as (_, db):
            for number in range(8):
                db.run(order, number)
            assert bool(db.run(lambda tx: tx.execute(PREPARED).scalar())) is not pooled
    except MissingServer as missing:
        skip_for_missing(str(missing))
