"""A transaction applies once, wherever its connection is cut."""

from itertools import count as numbers

import pytest

import onceward
from onceward import AsyncDatabase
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


async def place_order(tx):
    await tx.execute("update stock set sold = sold + 1")
    await tx.execute("insert into orders values (1)")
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
async def test_a_cut_at_any_step_ends_with_one_row_and_one_message(url, kind):
    limits = {"timeout": 0.5, "commit_timeout": 0.5} if kind in STALLS else {}
    with FaultProxy(url) as proxy:
        for step in numbers(1):
            async with AsyncDatabase(proxy.url, **limits) as db:
                if kind in STALLS:  # A stall while connecting takes ten seconds to notice.
                    await db.run(lambda tx: None)
                cut = proxy.cut(kind, step=step)
                assert await db.run(place_order) == "placed"
                proxy.disarm()
                if fired := cut.fired:
                    finish(cut)
            assert totals(url) == (step, step, step), cut
            if not fired:
                break
    assert step > 4


@pytest.mark.parametrize("second", [Cut.REQUEST_LOST, Cut.REPLY_LOST, Cut.REQUEST_LATE])
@pytest.mark.parametrize("first", [Cut.REPLY_LOST, Cut.REQUEST_LATE, Cut.HALF_OPEN_BEFORE])
async def test_a_cut_at_any_step_of_the_resolver_changes_nothing(url, first, second):
    with FaultProxy(url) as proxy:
        for step in numbers(1):
            async with AsyncDatabase(proxy.url) as db:
                commit = proxy.cut(first, matching=b"COMMIT\0")
                resolver = proxy.cut(second, step=step, after=commit)
                assert await db.run(place_order) == "placed"
                proxy.disarm()
                assert resolver.fired
                finish(commit)
                finish(resolver)
            assert totals(url) == (step, step, step), resolver
            if b"on conflict" in resolver.request:
                break


async def test_the_receipt_alone_shuts_out_a_late_commit(url, monkeypatch):
    """Its session cannot always be ended, as when it belongs to a demoted server."""
    monkeypatch.setitem(pipeline._STATEMENTS, "end_session", b"select $1::text")
    with FaultProxy(url) as proxy:
        async with AsyncDatabase(proxy.url) as db:
            cut = proxy.cut(Cut.REQUEST_LATE, matching=b"COMMIT\0")
            await db.run(lambda tx: tx.execute("insert into orders values (1)"))
            finish(cut)
    assert count(url, "orders") == 1


@pytest.mark.parametrize(("kind", "committed"), [(Cut.REPLY_LOST, True), (Cut.REQUEST_LATE, False)])
async def test_an_outcome_that_cannot_be_learnt_in_time_is_resolved_later(url, kind, committed):
    with FaultProxy(url) as proxy:
        policy = onceward.retry(on=Exception, deadline=0.3)
        async with AsyncDatabase(proxy.url, retry=policy) as db:
            cut = proxy.cut(kind, matching=b"COMMIT\0")
            for _ in range(50):
                proxy.cut(Cut.REQUEST_LOST, after=cut)
            with pytest.raises(onceward.OutcomeUnknown) as unknown:
                await db.run(place_order)
            proxy.disarm()
            assert await db.resolve(unknown.value.token) is committed
            finish(cut)
            assert await db.resolve(unknown.value.token) is committed
    assert totals(url) == (committed,) * 3
