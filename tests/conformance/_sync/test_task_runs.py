# Generated from ../_async/test_task_runs.py by scripts/generate_sync.py.
"""Tasks, through each interface."""

from dataclasses import dataclass
from decimal import Decimal
from enum import Enum

import pytest

import onceward
from onceward import Admin, Reject, RunFailed, WaitTimeout, Worker
from tests.conformance._sync.lenders import Lenders
from tests.support import work_until_idle, count


class Size(Enum):
    SMALL = 1


@dataclass
class Photo:
    id: int
    price: Decimal


def test_a_task_gets_its_arguments_and_gives_its_result(db, pair, backend, url):
    backend.create("orders")
    seen = []

    @onceward.task
    def resize(photo: Photo, size: Size, *tags: str, copies: int = 2) -> Photo:
        seen.append((photo, size, tags, copies))
        return photo

    @onceward.task(transactional=True)
    def place(tx, number: int) -> int:
        backend.insert(tx, "orders", number)
        return -number

    @onceward.task
    def note(number: int) -> None:
        seen.append(number)

    photo = Photo(7, Decimal("9.90"))
    first = db.run(resize.start, photo, Size.SMALL, "a")
    for number in (1, 2):
        assert db.run(place.using(id="order-1").start, number) == "order-1"
    lenders = Lenders(db, pair, backend)
    with lenders.transaction() as connection:
        note.start(connection, 3)
    with pytest.raises(KeyError):
        with lenders.transaction() as connection:
            note.start(onceward.join(connection), 4)
            raise KeyError
    with pytest.raises(WaitTimeout):
        resize.result(db, first, timeout=0)

    worker = Worker(db)
    worker.add(resize, place, note)
    work_until_idle(worker)
    assert sorted(seen, key=str) == [(photo, Size.SMALL, ("a",), 2), 3]
    assert resize.result(db, first, timeout=0) == photo
    assert place.result(db, "order-1", timeout=0) == -1
    assert (backend.values("orders"), count(url, "onceward_steps")) == ([1], 2)


@pytest.mark.by_url
def test_a_failure_is_raised_by_result_until_a_retry_succeeds(db):
    mended = []

    def fail(number: int) -> int:
        if not mended:
            raise Reject("no such photo")
        return number

    def give_up(tx, message, error):
        pass

    held, taken = (
        onceward.task(name="held")(fail),
        onceward.task(name="taken", on_dead=give_up)(fail),
    )
    worker = Worker(db)
    worker.add(held, taken)
    runs = [
        (task, db.run(task.using(id=id).start, 1))
        for task, id in [(held, None), (held, "photo-1"), (taken, None)]
    ]
    work_until_idle(worker)
    for task, run in runs:
        with pytest.raises(RunFailed, match=r"failed: [\w.]*Reject: no such photo$"):
            task.result(db, run, timeout=0)
    mended.append(True)
    assert Admin(db).retry("held", all=True) == 2
    work_until_idle(worker)
    assert [held.result(db, run, timeout=0) for _, run in runs[:2]] == [1, 1]


@pytest.mark.by_url
def test_a_worker_leaves_a_name_that_it_does_not_know(db):
    def double(number: int) -> int:
        return 2 * number

    old, new = (onceward.task(name=name, queue="shared")(double) for name in ("old", "new"))
    run = db.run(new.start, 1)
    known = db.run(old.start, 2)
    for tasks in ([old], [old, new]):
        assert not any(each.dead or each.retrying for each in Admin(db).status().values())
        worker = Worker(db)
        worker.add(*tasks)
        work_until_idle(worker)
        assert old.result(db, known, timeout=0) == 4
    assert new.result(db, run, timeout=0) == 2


def test_a_delayed_run_is_cancelled_by_its_id(db, pair, backend, url):
    remind = onceward.task(name="remind")(lambda: None)
    ids = [None, "order-1", "0b6f3c52-7d1e-4a8e-9c55-3f2a1d7e6b90", "kept"]
    *runs, _ = [db.run(remind.using(id=id, delay=3600).start) for id in ids]
    with Lenders(db, pair, backend).transaction() as connection:
        assert remind.cancel(connection, runs[1]) is True
    cancelled = [db.run(remind.cancel, run) for run in [*runs, "unknown"]]
    assert (cancelled, count(url, "onceward_delayed")) == ([True, False, True, False], 1)
