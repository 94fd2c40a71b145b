# Generated from ../_async/test_joined_once.py by scripts/generate_sync.py.
"""`join(connection).once` on each kind of connection: the driver's, SQLAlchemy's and Django's."""

from decimal import Decimal

import pytest

import onceward
from onceward import join
from tests.conformance._sync.lenders import Lenders
from tests.support import count, deliver


@pytest.fixture
def lenders(db, pair, backend):
    backend.create("orders")
    return Lenders(db, pair, backend)


def place(connection, number):
    Lenders.insert(connection, number)
    join(connection).enqueue("events", number)
    return number, Decimal("9.90")


def place_and_fail(connection, number):
    place(connection, number)
    raise KeyError


def test_a_repeat_gets_the_first_result_unless_the_first_rolled_back(
    lenders, db, backend, url
):
    with pytest.raises(ZeroDivisionError):
        with lenders.transaction() as connection:
            join(connection).once("a", place, 1)
            1 / 0  # noqa: B018
    for _ in range(2):
        with lenders.transaction() as connection:
            for _ in range(2):
                assert join(connection).once("a", place, 2) == (2, Decimal("9.90"))
            with pytest.raises(onceward.KeyReused):
                join(connection).once("a", place, 3)
    assert (backend.values("orders"), count(url, "onceward_messages")) == ([2], 1)

    # The keys are those of `once=`, in both directions.
    assert db.run(place, 2, once="a") == (2, Decimal("9.90"))
    calls = []

    def note(_, text):
        calls.append(text)
        return text

    db.run(note, "first", once="b", fingerprint=7)
    with lenders.transaction() as connection:
        assert join(connection).once("b", note, "second", fingerprint=7) == "first"
    assert calls == ["first"]


def test_a_caught_error_leaves_neither_the_key_nor_half_of_the_work(lenders, backend, url):
    def unstorable(connection, number):
        place(connection, number)
        return object()

    def outer(connection):
        with pytest.raises(KeyError):
            join(connection).once("inner", place_and_fail, 3)
        place_and_fail(connection, 4)

    def request():
        with lenders.transaction() as connection:
            lenders.insert(connection, 0)
            with pytest.raises(KeyError):
                join(connection).once("a", place_and_fail, 1)
            with pytest.raises(onceward.InvalidMessage):
                join(connection).once("a", unstorable, 2)
            with pytest.raises(KeyError):
                join(connection).once("a", outer)

    if "savepoints" in backend.capabilities:
        request()
        kept = [0]
    else:
        with pytest.raises(Exception, match="NoSuchTransaction"):
            request()
        kept = []
    assert (backend.values("orders"), count(url, "onceward_once")) == (kept, 0)
    with lenders.transaction() as connection:
        join(connection).once("a", place, 5)
    assert (backend.values("orders"), count(url, "onceward_messages")) == ([*kept, 5], 1)


@pytest.mark.by_url
def test_a_worker_prunes_expired_keys_and_mistakes_are_named(lenders, backend, url):
    with lenders.transaction() as connection:
        join(connection).once("kept", place, 1)
        join(connection).once("brief", place, 2, once_retention=1e-6)
        with pytest.raises(onceward.ConfigurationError, match=r"place\(connection, \*args\)"):
            join(connection).once("c", place, connection, 3)
        with pytest.raises(onceward.InvalidMessage, match="once key"):
            join(connection).once(None, place, 3)
    deliver(url)
    assert backend.rows("onceward_once", "key") == [("kept",)]


def test_work_after_a_swallowed_rollback_never_commits_without_its_key(lenders, backend, url):
    """As when the function catches a deadlock, which on MySQL rolls the transaction back."""
    backend.needs("sql")

    def goes_on(connection):
        lenders.execute(connection, "rollback")
        lenders.execute(connection, "begin" + " transaction" * ("mssql" in backend.name))
        lenders.insert(connection, 1)

    caught = []
    try:
        with lenders.transaction() as connection:
            try:
                join(connection).once("a", goes_on)
            except onceward.TransactionEnded as error:
                caught.append(error)
    except Exception:  # An ORM refuses to commit.
        pass
    assert len(caught) == 1
    assert (backend.values("orders"), count(url, "onceward_once")) == ([], 0)


def test_inside_a_transaction_of_ours_its_messages_are_undone_too(lenders, db, backend):
    backend.needs("savepoint statements")

    def work(tx):
        def fails(connection):
            tx.enqueue("audit", "undone")
            place_and_fail(connection, 1)

        with pytest.raises(KeyError):
            join(lenders.within(tx)).once("a", fails)
        join(lenders.within(tx)).once("a", place, 2)

    db.run(work)
    assert (backend.values("orders"), backend.count("onceward_messages")) == ([2], 1)
