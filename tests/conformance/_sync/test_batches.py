# Generated from ../_async/test_batches.py by scripts/generate_sync.py.
"""Each chunk of a batch applies once, and a reservation ends one way."""

import pytest

import onceward
from tests.support import deliver


@pytest.fixture
def reprice(backend):
    backend.create("repriced")
    return lambda tx, ids: backend.insert(tx, "repriced", *ids)


def ids_after(tx, after, size):
    return range(25)[0 if after is None else after + 1 :][:size]


@pytest.mark.parametrize("source", [ids_after, range(25)], ids=["function", "sequence"])
@pytest.mark.parametrize("size", [1, 10])
def test_a_batch_resumes_after_a_failure_and_then_stays_done(
    db, backend, reprice, source, size
):
    def fail_at_twenty(tx, ids):
        reprice(tx, ids)
        if 20 in ids:
            raise KeyError

    with pytest.raises(KeyError):
        db.batch("reprice", fail_at_twenty, source=source, size=size)
    assert backend.values("repriced") == list(range(20))
    for _ in range(2):
        assert db.batch("reprice", reprice, source=source, size=size) == 25
    assert backend.values("repriced") == list(range(25))


def test_a_source_that_would_repeat_or_skip_work_is_refused(db, backend, reprice):
    with pytest.raises(onceward.TransactionError, match="did not advance"):
        db.batch("stuck", reprice, source=lambda tx, after, size: [0])
    with pytest.raises(ZeroDivisionError):
        db.batch("moved", lambda tx, ids: 1 / ids[0], source=[1, 0], size=1)
    with pytest.raises(onceward.TransactionError, match="not the one it began with"):
        db.batch("moved", reprice, source=[5, 6], size=1)
    assert backend.values("repriced") == [0]


def endings(url):
    return [(m.headers["action"], m.headers["hold"], m.payload) for m in deliver(url, "payments")]


def test_a_confirmed_reservation_is_never_cancelled(db, url):
    with db.reserve("payments", {"cents": 990}, ttl=60) as hold:
        assert endings(url) == []
        db.run(lambda tx: tx.confirm(hold))
        with pytest.raises(onceward.ReservationExpired):
            db.run(lambda tx: tx.confirm(hold))
    assert endings(url) == [("confirm", hold.id, {"cents": 990})]


def test_a_reservation_left_unconfirmed_is_cancelled_at_once(db, url):
    def confirm_and_fail(tx):
        tx.confirm(hold)
        raise KeyError

    with pytest.raises(KeyError):
        with db.reserve("payments", 1, ttl=3600) as hold:
            db.run(confirm_and_fail)
    assert endings(url) == [("cancel", hold.id, 1)]


@pytest.mark.parametrize("worker_came_first", [True, False])
def test_a_late_confirm_rolls_its_transaction_back(
    db, backend, reprice, url, worker_came_first
):
    def work(tx):
        reprice(tx, [0])
        tx.confirm(hold)

    with db.reserve("payments", 1, ttl=1e-6) as hold:
        early = endings(url) if worker_came_first else []
        with pytest.raises(onceward.ReservationExpired):
            db.run(work)
    assert early + endings(url) == [("cancel", hold.id, 1)]
    assert backend.values("repriced") == []
