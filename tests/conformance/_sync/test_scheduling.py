# Generated from ../_async/test_scheduling.py by scripts/generate_sync.py.
"""Schedules that a transaction makes."""

import pytest

from onceward import Admin, Worker, join
from tests.conformance._sync.lenders import Lenders
from tests.support import work_until_idle


def test_a_schedule_is_made_changed_and_removed_with_its_transaction(db):
    admin, seen, name = Admin(db).schedules, [], "Zoë's \\ %s :name"

    def make(tx, payload, fails=False):
        tx.schedule(name, "events", cron="@yearly", payload=payload, headers={"by": "Zoë"})
        if fails:
            raise KeyError

    def remove(tx):
        return tx.unschedule(name)

    with pytest.raises(KeyError):
        db.run(make, 0, True)
    assert list(admin.list()) == []
    db.run(make, 1)
    [first] = admin.list()
    db.run(make, {"rows": {1, 2}})
    assert list(admin.list()) == [first]
    admin.fire(name)
    worker = Worker(db)
    worker.handler("events")(seen.append)
    work_until_idle(worker)
    [tick], due = seen, admin.get(name).last_tick.isoformat()
    assert (tick.payload, tick.key) == ({"rows": {1, 2}}, f"schedule:{name}")
    assert tick.headers == {"by": "Zoë", "schedule": name, "due": due}
    assert [db.run(remove), db.run(remove)] == [True, False]
    assert list(admin.list()) == []


def test_a_joined_transaction_schedules_and_unschedules(db, pair, backend):
    lenders = Lenders(db, pair, backend)
    with lenders.transaction() as connection:
        for name, every in ("a", 60), ("b", 60), ("a", 120):
            join(connection).schedule(name, "events", every=every)
        assert join(connection).unschedule("b")
    with pytest.raises(KeyError):
        with lenders.transaction() as connection:
            assert join(connection).unschedule("a")
            raise KeyError
    assert [(each.name, each.every) for each in Admin(db).schedules.list()] == [("a", 120)]
