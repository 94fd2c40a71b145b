# Generated from ../_async/test_cuts.py by scripts/generate_sync.py.
"""A transaction applies once, wherever its connection is cut."""

from itertools import count as numbers

import pytest

import onceward
from onceward.testing import Cut, FaultProxy

STALLS = (Cut.STALL, Cut.STALL_AFTER)


@pytest.fixture
def place_order(backend, url):
    backend.needs("network")
    with onceward.Database(url) as db:
        db.migrate()
    # No key on orders, so that a second write would show. The stock row is a lock to leave behind.
    backend.create("orders")
    backend.create("stock", 0)

    def place_order(tx):
        backend.add(tx, "stock", 1)
        backend.insert(tx, "orders", 1)
        tx.enqueue("events", "ordered")
        return "placed"

    return place_order


def totals(backend):
    return backend.count("orders"), backend.count("onceward_messages"), *backend.values("stock")


def lose_every_request(proxy, after):
    proxy.cut(Cut.REQUEST_LOST, after=after, matching=lambda _: lose_every_request(proxy, after))
    return True


def finish(cut):
    """Let what the cut held back reach the server."""
    cut.release()
    if cut.kind is Cut.REQUEST_LATE:
        cut.wait_for_answer()


@pytest.mark.parametrize("kind", Cut)
def test_a_cut_at_any_step_ends_with_one_row_and_one_message(
    open_db, backend, place_order, kind
):
    limits = {"timeout": 0.5, "commit_timeout": 0.5} if kind in STALLS else {}
    # A stall while connecting takes ten seconds to notice. An ORM takes dozens of steps to connect
    # to MySQL, so only one kind of cut tries those.
    warm = kind in STALLS or (backend.name.startswith("mysql+") and kind is not Cut.REPLY_LOST)
    with FaultProxy(backend.url) as proxy:
        for step in numbers(1):
            with open_db(proxy.url, **limits) as db:
                if warm:
                    db.run(lambda tx: None)
                cut = proxy.cut(kind, step=step)
                assert db.run(place_order) == "placed"
                proxy.disarm()
                if fired := cut.fired:
                    finish(cut)
            assert totals(backend) == (step, step, step), cut
            if not fired:
                break
    assert step > 4


@pytest.mark.by_url
@pytest.mark.parametrize("second", [Cut.REQUEST_LOST, Cut.REPLY_LOST, Cut.REQUEST_LATE])
@pytest.mark.parametrize("first", [Cut.REPLY_LOST, Cut.REQUEST_LATE, Cut.HALF_OPEN_BEFORE])
def test_a_cut_at_any_step_of_the_resolver_changes_nothing(
    open_db, backend, place_order, first, second
):
    with FaultProxy(backend.url) as proxy:
        for step in numbers(1):
            with open_db(proxy.url) as db:
                db.run(lambda tx: None)
                commit = proxy.cut(first, matching=backend.is_commit)
                resolver = proxy.cut(second, step=step, after=commit)
                assert db.run(place_order) == "placed"
                proxy.disarm()
                finish(commit)
                if fired := resolver.fired:
                    finish(resolver)
            assert totals(backend) == (step, step, step), resolver
            if not fired:
                break
    assert step > 1


@pytest.mark.parametrize(("kind", "committed"), [(Cut.REPLY_LOST, True), (Cut.REQUEST_LATE, False)])
def test_an_outcome_that_cannot_be_learnt_in_time_is_resolved_later(
    open_db, backend, place_order, kind, committed
):
    with FaultProxy(backend.url) as proxy:
        policy = onceward.retry(on=Exception, deadline=1)
        patient = onceward.retry(on=(), attempts=100)
        limits = {"retry": policy, "connect_retry": patient, "commit_timeout": 1}
        with open_db(proxy.url, **limits) as db:
            db.run(lambda tx: None)
            cut = proxy.cut(kind, matching=backend.is_commit)
            lose_every_request(proxy, after=cut)
            with pytest.raises(onceward.OutcomeUnknown) as unknown:
                db.run(place_order)
            proxy.disarm()
            assert db.resolve(unknown.value.token) is committed
            finish(cut)
            assert db.resolve(unknown.value.token) is committed
    assert totals(backend) == (committed,) * 3
