"""A model of delivery, in which Hypothesis decides what every thread does next.

All of `worker/queue` but `Delivery` is real, and so are the slots. The store, the clock and the
runners are the model's. For a longer search, set ONCEWARD_MODEL_EXAMPLES and --timeout=0.
"""

import math
import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from unittest.mock import Mock

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from onceward.stores.records import Failure
from onceward.worker.execution import slots
from onceward.worker.handler import Handler
from onceward.worker.maintenance.activity import Activity
from onceward.worker.queue import (
    acker,
    gate,
    lanes,
    newcomers,
    pump,
    reader,
    session,
    sharing,
    suspects,
)
from tests.worker.memory import LANES, Killed, MemoryDelivery, Store

SLOTS = 2
BUFFER = 6

keys = st.sampled_from(["a", "a", "a", "b", "d", None])  # "a" and "d" share a lane.
picks = st.integers(0, 3)


def pick(items, index):
    """A list of one of the items, or of none if there are none."""
    items = list(items)
    return [items[index % len(items)]] if items else []


@dataclass(eq=False)
class Slot:
    """A runner."""

    worker: session.Session
    started: float
    chain: object = None
    row: object = None


class Model(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        store = self.store = Store()
        self.patch = patch = pytest.MonkeyPatch()
        for module in (
            acker,
            gate,
            lanes,
            newcomers,
            pump,
            reader,
            session,
            sharing,
            slots,
            suspects,
        ):
            patch.setattr(module, "monotonic", lambda: store.now)
        patch.setattr(lanes, "LANES", LANES)
        patch.setattr(sharing, "LANES", LANES)
        patch.setattr(suspects._court, "trial", threading.Lock())
        patch.setattr(suspects._court, "busy", set())
        patch.setattr(reader, "MAX_ROWS", BUFFER)
        patch.setattr(reader, "_MAX_READ", BUFFER // 2)
        self.workers, self.slots = [], []
        self.hired = self.crashes = 0
        self.after = {}  # The positions that each message must wait for.
        self.committed, self.finished, self.dropped = set(), set(), set()

    def teardown(self):
        try:
            if self.hired:
                self.check_unblocked()
                self.check_kept()
        finally:
            self.patch.undo()

    @initialize(
        on_dead=st.sampled_from(["hold", "skip"]),
        backlog=st.lists(keys, max_size=12),
        many_fail=st.booleans(),
    )
    def begin(self, on_dead, backlog, many_fail=False):
        if many_fail:  # As if: new messages are read ahead, and parked keys are not remembered.
            self.patch.setattr(newcomers, "_FAILING", 0)
            self.patch.setattr(newcomers, "_EACH", 2)
            self.patch.setattr(reader, "MAX_PARKED_KEYS", 0)
        self.handler = Handler("q", lambda _: None, {"concurrency": SLOTS, "on_dead": on_dead})
        self.hire()
        self.enqueue(backlog, commit=True)
        self.wait(2)

    # Producers

    @rule(batch=st.lists(keys, min_size=1, max_size=BUFFER + 2), commit=st.booleans())
    def enqueue(self, batch, commit):
        transaction = f"t{self.store.last_position}"
        for key in batch:
            self.insert(transaction, key)
        if commit and batch:
            self.commit(transaction)

    @rule(index=picks, key=keys)
    def enqueue_more(self, index, key):
        for transaction in pick(self.store.open, index):
            self.insert(transaction, key)

    @rule(index=picks, commit=st.booleans())
    def end_transaction(self, index, commit):
        for transaction in pick(self.store.open, index):
            (self.commit if commit else self.store.open.pop)(transaction)

    def insert(self, transaction, key):
        earlier = [*self.store.rows.values(), *self.store.open.get(transaction, [])]
        row = self.store.insert(transaction, key)
        self.after[row.position] = {other.position for other in earlier if key and other.key == key}

    def commit(self, transaction):
        self.committed |= {row.position for row in self.store.open[transaction]}
        self.store.commit(transaction)

    # Pumps and ackers

    @rule(index=picks, survey=st.booleans())
    def pump_once(self, index, survey):
        for worker in pick(self.workers, index):
            self.turn(worker, survey)

    @rule(turns=st.integers(1, 4))
    def wait(self, turns):
        """With slow handlers: long enough to evict a key, and for a retry to fall due."""
        for _ in range(turns):
            self.store.now += 0.3
            for worker in list(self.workers):
                self.turn(worker, survey=True)
            for slot in list(self.slots):
                self.take(slot)
                self.start(slot)

    @rule()
    def acknowledge(self):
        for worker in self.workers:
            worker._pump.acker.flush()
        assert self.committed - self.store.rows.keys() <= self.finished | self.dropped, "lost"

    def turn(self, worker, survey):
        self.store.now += 0.01
        worker._surveyed_at = -math.inf if survey else self.store.now
        if worker.step(polled=survey) is None:
            del self.store.leases[worker._delivery.lease]
            self.remove(worker)

    # Runners

    @rule(index=picks)
    def step_runner(self, index):
        for slot in pick(self.slots, index):
            (self.take if slot.chain is None else self.start)(slot)

    @rule(index=picks, outcome=st.sampled_from(["done", "done", "retry", "dead", "put back"]))
    def end_handler(self, index, outcome):
        for slot in pick([slot for slot in self.slots if slot.row], index):
            self.end(slot, outcome)

    def take(self, slot):
        if slot.chain is None and slot.worker._feed.chains:
            slot.chain = slot.worker._feed.chains.popleft()
        elif slot.chain is None:
            self.leave(slot)

    def leave(self, slot):
        self.slots.remove(slot)
        slot.worker._feed.finished(slot)

    def start(self, slot):
        if slot.chain is None or slot.row:
            return
        if slot.chain and slot.worker.gate.closed:
            slot.worker._feed.chains.appendleft(slot.chain)
            self.leave(slot)
            return
        if not slot.chain:
            slot.worker.results.returned.append(slot.chain)
            slot.chain = None
            return
        row, store = slot.chain.popleft(), self.store
        assert row.position in store.rows, "delivered again after its acknowledgement"
        assert row.position not in store.dead, "delivered while dead"
        waiting_for = self.after[row.position] - self.finished - self.dropped - store.skipped
        assert not waiting_for, f"out of order: {row.position} before {waiting_for}"
        running = [self.chain_of(other.row) for other in self.slots if other.row]
        assert self.chain_of(row) not in running, "two of one key at once"
        slot.row, slot.started = row, store.now
        slot.worker._pump._suspects.calling([row])

    def chain_of(self, row):
        return row.position if row.position in self.store.skipped else row.key or row.position

    def end(self, slot, outcome):
        worker, row, slot.row = slot.worker, slot.row, None
        if outcome == "done":
            self.finished.add(row.position)
            worker.results.done.append(row)
            worker.gate.announce()
            return
        if outcome == "put back":
            worker.gate.pause()
            worker._pump._suspects.excused([row])
            slot.chain.appendleft(row)
            worker._feed.chains.append(slot.chain)
        else:
            delay = 0.5 if outcome == "retry" else None
            skipped = delay is None and self.handler.skips_dead
            worker.gate.resume()
            worker.results.failures.append(Failure(row, row.attempts + 1, "", delay, skipped))
        slot.chain = None

    # Operators

    @rule(index=picks, drop=st.booleans())
    def operate(self, index, drop):
        for position in pick(sorted(self.store.dead), index):
            self.store.revive(position)
            if drop:
                del self.store.rows[position]
                self.dropped.add(position)

    @rule()
    def hire(self):
        if len(self.workers) < 3:
            self.add_worker()

    def add_worker(self):
        def launch():
            self.slots.append(slot := Slot(worker, self.store.now))
            worker._feed.runners.add(slot)

        self.hired += 1
        delivery = MemoryDelivery(self.store, f"{self.hired:03}")
        self.patch.setattr(session, "Delivery", lambda *_: delivery)
        executor = Mock(
            feed=lambda handler, gate, *_: slots.Feed(
                slots.Family(slots.Slots(1), handler), gate, int
            )
        )
        shared = session.Shared(Mock(), Mock(), delivery, executor, int)
        worker = session.Session(self.handler, shared, Activity("q"), int)
        worker._feed.launch = launch
        worker._begin()
        self.workers.append(worker)

    @rule(index=picks)
    def stop(self, index):
        for worker in pick(self.workers, index):
            worker.gate.close()
            worker._delivery.report(sharing.ASIDE, None)  # As the engine does, for every queue.
        self.keep_a_worker()

    @rule(index=picks, writes=picks)
    def crash(self, index, writes):
        """Between any two of a turn's writes."""
        for worker in pick(self.workers, index):
            worker._delivery.writes_left = writes
            with suppress(Killed):
                self.turn(worker, survey=True)
            if worker in self.workers:
                self.crashes += 1
                self.store.leases[worker._delivery.lease] = True
                self.remove(worker)

    def remove(self, worker):
        worker._pump._suspects.close()
        self.workers.remove(worker)
        self.slots = [slot for slot in self.slots if slot.worker is not worker]
        self.keep_a_worker()

    def keep_a_worker(self):
        if all(worker.gate.closed for worker in self.workers):
            self.add_worker()

    # How every run ends

    def check_unblocked(self):
        """Slow keys, a failing key, dead keys and open transactions hold up only themselves."""
        for worker in self.workers:
            worker.gate.resume()
        # After repeated crashes, slow suspects wait for each other.
        slow = [slot for slot in self.slots if slot.row and self.crashes < 2]
        serving = [worker for worker in self.workers if not worker.gate.closed]
        if sum(slot.worker in serving for slot in slow) == SLOTS * len(serving):
            self.add_worker()

        def waiting():
            stuck = [self.store.rows[position] for position in self.store.dead]
            chains = set(map(self.chain_of, stuck + [slot.row for slot in slow]))
            return self.store.select(
                lambda row: row.key != "b" and self.chain_of(row) not in chains
            )

        self.settle(waiting, slow, failing="b")
        assert not waiting(), "held up by another key"

    def check_kept(self):
        """Once every fault is mended, all is delivered and nothing is left behind."""
        for transaction in list(self.store.open):
            self.commit(transaction)

        def left():
            for position in sorted(self.store.dead):
                self.store.revive(position)
            buffered = [
                row for worker in self.workers for row in worker._pump.scheduler.buffer.values()
            ]
            return [
                *self.store.rows.values(),
                *self.store.parked_keys,
                *self.store.claims,
                *buffered,
            ]

        self.settle(left, slow=[], failing="nobody")
        assert not left(), "stranded"
        assert self.committed == self.finished | self.dropped

    def settle(self, remaining, slow, failing):
        for _ in range(50 + 10 * len(self.store.rows)):
            if not remaining():
                return
            for slot in self.slots:
                if slot.row and slot not in slow:
                    self.end(slot, "retry" if slot.row.key == failing else "done")
            self.acknowledge()
            self.wait(1)


def test_messages_are_kept_ordered_and_unblocked_under_any_schedule():
    options = settings(
        max_examples=int(os.environ.get("ONCEWARD_MODEL_EXAMPLES", "200")),
        stateful_step_count=50,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(5)(lambda: Model()), settings=options)


def test_a_message_put_back_after_its_key_was_evicted_stays_first_across_a_handover():
    model = Model()
    try:
        model.begin("hold", backlog=["a"] * (BUFFER + 2))
        model.wait(4)
        assert "a" in model.store.parked_keys
        model.end_handler(0, "put back")
        model.stop(0)
    finally:
        model.teardown()
