"""A commit that the function hides is never followed by a replay."""

import pytest

import onceward


@pytest.mark.parametrize("goes_on", [False, True])
@pytest.mark.parametrize("body", ["start transaction", "begin select 1; commit; end"])
def test_a_procedure_that_commits_is_reported_and_not_replayed(db, backend, body, goes_on):
    backend.query(f"create procedure hidden() {body}")

    def work(tx):
        backend.insert(tx, "orders", 1)
        tx.execute("call hidden()")
        if goes_on:
            backend.insert(tx, "orders", 2)
        raise KeyError

    with pytest.raises(onceward.TransactionEnded):
        db.run(work, retry=onceward.retry(on=KeyError))
    assert backend.values("orders") == [1]


def test_a_procedure_that_does_not_commit_keeps_its_results_and_savepoints(db, backend):
    backend.query("create procedure two() begin select 1; select 2; end")

    def work(tx):
        with tx.savepoint():
            cursor = tx.execute("call two()")
            found = [cursor.fetchone(), cursor.nextset() and cursor.fetchone()]
            backend.insert(tx, "orders", 1)
        return found

    assert (db.run(work), backend.values("orders")) == ([(1,), (2,)], [1])


def test_use_is_refused(db):
    with pytest.raises(onceward.TransactionError, match="another database"):
        db.run(lambda tx: tx.execute("USE mysql"))
