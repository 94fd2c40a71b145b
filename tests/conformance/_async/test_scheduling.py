"""Schedules that a transaction makes."""

import pytest

from onceward import Admin, Worker, join
from tests.conformance._async.lenders import AsyncLenders
from tests.support import async_work_until_idle


async def test_a_schedule_is_made_changed_and_removed_with_its_transaction(async_db):
    admin, seen, name = Admin(async_db).schedules, [], "Zoë's \\ %s :name"

    async def make(tx, payload, fails=False):
        await tx.schedule(name, "events", cron="@yearly", payload=payload, headers={"by": "Zoë"})
        if fails:
            raise KeyError

    async def remove(tx):
        return await tx.unschedule(name)

    with pytest.raises(KeyError):
        await async_db.run(make, 0, True)
    assert list(admin.list()) == []
    await async_db.run(make, 1)
    [first] = admin.list()
    await async_db.run(make, {"rows": {1, 2}})
    assert list(admin.list()) == [first]
    admin.fire(name)
    worker = Worker(async_db)
    worker.handler("events")(seen.append)
    await async_work_until_idle(worker)
    [tick], due = seen, admin.get(name).last_tick.isoformat()
    assert (tick.payload, tick.key) == ({"rows": {1, 2}}, f"schedule:{name}")
    assert tick.headers == {"by": "Zoë", "schedule": name, "due": due}
    assert [await async_db.run(remove), await async_db.run(remove)] == [True, False]
    assert list(admin.list()) == []


async def test_a_joined_transaction_schedules_and_unschedules(async_db, pair, backend):
    lenders = AsyncLenders(async_db, pair, backend)
    async with lenders.transaction() as connection:
        for name, every in ("a", 60), ("b", 60), ("a", 120):
            await join(connection).schedule(name, "events", every=every)
        assert await join(connection).unschedule("b")
    with pytest.raises(KeyError):
        async with lenders.transaction() as connection:
            assert await join(connection).unschedule("a")
            raise KeyError
    assert [(each.name, each.every) for each in Admin(async_db).schedules.list()] == [("a", 120)]
