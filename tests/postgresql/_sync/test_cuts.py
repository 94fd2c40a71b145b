# Generated from ../_async/test_cuts.py by scripts/generate_sync.py.
"""A transaction applies once, wherever its connection is cut."""

from itertools import count as numbers

import pytest

import onceward
from onceward import Database
from onceward.stores import pipeline
from onceward.testing import Cut, FaultProxy
from tests.support import count, query

STALLS = (Cut.STALL, Cut.STALL_AFTER)


@pytest.fixture
def url(postgres_url):
    # No key on orders, so that a second write would show. The stock row is a lock to leave behind.
    query(postgres_url, "create table orders (id int); create table stock as select 0 as sold")
    with onceward.Database(postgres_url) as db:
        db.migrate()
    return postgres_url


def place_order(tx):
    tx.execute("update stock set sold = sold + 1")
    tx.execute("insert into orders values (1)")
    tx.enqueue("events", "ordered")
    return "placed"


def totals(url):
    return count(url, "orders"), count(url, "onceward_messages"), *query(url, "table stock")[0]


def finish(cut):
    """Let what the cut held back reach the server."""
    cut.release()
    if cut.kind is Cut.REQUEST_LATE:
        cut.wait_for_answer()


@pytest.mark.parametrize("kind", Cut)
def test_a_cut_at_any_step_ends_with_one_row_and_one_message(url, kind):
    limits = {"timeout": 0.5, "commit_timeout": 0.5} if kind in STALLS else {}
    with FaultProxy(url) as proxy:
        for step in numbers(1):
            with Database(proxy.url, **limits) as db:
                if kind in STALLS:  # A stall while connecting takes ten seconds to notice.
                    db.run(lambda tx: None)
                cut = proxy.cut(kind, step=step)
                assert db.run(place_order) == "placed"
                proxy.disarm()
                if fired := cut.fired:
                    finish(cut)
            assert totals(url) == (step, step, step), cut
            if not fired:
                break
    assert step > 4


@pytest.mark.parametrize("second", [Cut.REQUEST_LOST, Cut.REPLY_LOST, Cut.REQUEST_LATE])
@pytest.mark.parametrize("first", [Cut.REPLY_LOST, Cut.REQUEST_LATE, Cut.HALF_OPEN_BEFORE])
def test_a_cut_at_any_step_of_the_resolver_changes_nothing(url, first, second):
    with FaultProxy(url) as proxy:
        for step in numbers(1):
            with Database(proxy.url) as db:
                commit = proxy.cut(first, matching=b"COMMIT\0")
                resolver = proxy.cut(second, step=step, after=commit)
                assert db.run(place_order) == "placed"
                proxy.disarm()
                assert resolver.fired
                finish(commit)
                finish(resolver)
            assert totals(url) == (step, step, step), resolver
            if b"on conflict" in resolver.request:
                break


def test_the_receipt_alone_shuts_out_a_late_commit(url, monkeypatch):
    """Its session cannot always be ended, as when it belongs to a demoted server."""
    monkeypatch.setitem(pipeline._STATEMENTS, "end_session", b"select $1::text")
    with FaultProxy(url) as proxy:
        with Database(proxy.url) as db:
            cut = proxy.cut(Cut.REQUEST_LATE, matching=b"COMMIT\0")
            db.run(lambda tx: tx.execute("insert into orders values (1)"))
            finish(cut)
    assert count(url, "orders") == 1


@pytest.mark.parametrize(("kind", "committed"), [(Cut.REPLY_LOST, True), (Cut.REQUEST_LATE, False)])
def test_an_outcome_that_cannot_be_learnt_in_time_is_resolved_later(url, kind, committed):
    with FaultProxy(url) as proxy:
        policy = onceward.retry(on=Exception, deadline=0.3)
        with Database(proxy.url, retry=policy) as db:
            cut = proxy.cut(kind, matching=b"COMMIT\0")
            for _ in range(50):
                proxy.cut(Cut.REQUEST_LOST, after=cut)
            with pytest.raises(onceward.OutcomeUnknown) as unknown:
                db.run(place_order)
            proxy.disarm()
            assert db.resolve(unknown.value.token) is committed
            finish(cut)
            assert db.resolve(unknown.value.token) is committed
    assert totals(url) == (committed,) * 3
