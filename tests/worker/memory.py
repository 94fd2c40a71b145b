"""One queue in memory, behaving as the stores' delivery statements do."""

import math

from msgspec.structs import replace

from onceward.stores.records import Member, Row
from onceward.worker.queue import reader
from onceward.worker.queue.delivery import Survey, parking_name

LANES = 3


class Killed(BaseException):
    """The worker died just before a write."""


class Store:
    def __init__(self):
        self.now = 1.0
        self.last_position = 0
        self.open = {}  # Each open transaction's rows.
        self.rows = {}  # Committed rows by position. A parked one has `parked_as`.
        self.parked_keys = {}  # Each one's lane, and when it is due: never, behind a dead message.
        self.dead = set()
        self.skipped = set()
        self.leases = {}  # Whether each has expired.
        self.states = {}
        self.claims = {}
        self.owners = dict.fromkeys(range(LANES))
        self.recovered = {}
        self.floors = {}

    def insert(self, transaction, key):
        position = self.last_position = self.last_position + 1
        lane = (ord(key) if key else position) % LANES
        row = Row(lane, position, str(position), key, b"", None, 0, 0, None)
        self.open.setdefault(transaction, []).append(row)
        return row

    def commit(self, transaction):
        self.rows |= {row.position: row for row in self.open.pop(transaction)}

    def select(self, test):
        return [replace(row) for _, row in sorted(self.rows.items()) if test(row)]

    def revive(self, position):
        self.dead.remove(position)
        row = self.rows[position]
        row.attempts = 0
        self.parked_keys[row.parked_as] = row.lane, self.now


class MemoryDelivery:
    """It stands for the worker's `Lease` too."""

    queue, name, epoch, run = "q", "q", "first", None
    until, lost = math.inf, False

    def __init__(self, store, lease):
        self.store = store
        self.lease = self.id = lease
        self.writes_left = math.inf

    def enter_epoch(self):
        return True

    def note_epoch(self, epoch):
        pass

    def list_definitions(self):
        return []

    def join(self):
        self.store.leases[self.lease], self.store.states[self.lease] = False, 0

    def survey(self, lanes):
        store = self.store
        due = min(
            (at for lane, at in store.parked_keys.values() if lane in lanes), default=math.inf
        )
        next_parked_key = due - store.now if due < store.now + 1 else None
        workers = [Member(id, gone, store.states[id]) for id, gone in sorted(store.leases.items())]
        return Survey(workers, next_parked_key, None, store.last_position, frozenset(store.open))

    def report(self, state, outage):
        self.store.states[self.lease] = state

    def evict_expired(self):
        self._write()
        self.store.leases = {lease: False for lease, gone in self.store.leases.items() if not gone}

    def claim_lanes(self, share):
        self._write()
        store = self.store
        free = [lane for lane, owner in store.owners.items() if owner not in store.leases]
        for lane in free[: max(0, share - len(self._owned()))]:
            store.recovered[lane] = store.owners[lane] is not None
            store.owners[lane] = self.lease
        return [(lane, store.recovered[lane], store.floors.get(lane, 0)) for lane in self._owned()]

    def list_claims(self):
        leases, claims = self.store.leases, self.store.claims.values()
        return [claim if claim.lease in leases else replace(claim, lease=None) for claim in claims]

    def end_claims(self, ended):
        rows = [self.store.rows.get(claim.position) for claim in ended]
        self._park([replace(row) for row in rows if row and row.parked_as is None])
        for claim in ended:
            self.store.claims.pop(claim.position, None)

    def release_lanes(self, floors, running):
        self._write()
        self.store.claims = {claim.position: claim for claim in running} | self.store.claims
        self.store.owners |= dict.fromkeys(floors)
        self.store.floors |= floors

    def list_parked_keys(self, lanes):
        parked_keys = self.store.parked_keys.items()
        keyed = [
            (key, lane) for key, (lane, _) in parked_keys if lane in lanes and key[0] != "\x7f"
        ]
        return dict(keyed[: reader.MAX_PARKED_KEYS])

    def find_parked_keys(self, names):
        return {name: lane for name, (lane, _) in self.store.parked_keys.items() if name in names}

    def list_lane_ends(self, lanes):
        return {lane: row.position for lane in lanes for row in self._lane(lane)[-1:]}

    def find_first(self, rows, skip, within):
        lanes = {row.lane for row in rows}
        near = [row for lane in lanes for row in self._lane(lane)[:within]]
        return set(
            {r.key: r.position for r in near[::-1] if r.key and r.position not in skip}.values()
        )

    def read_lanes(self, floors, skip, each, total):
        found = []
        for lane, floor in floors.items():
            rows = self._lane(lane)
            found += [r for r in rows if r.position > floor and r.position not in skip][:each]
        return found[:total]

    def promote(self, lanes, limit):
        return 0, None

    def take_parked_keys(self, lanes, skip, limit):
        self._write()
        parked_keys, now = self.store.parked_keys, self.store.now
        due = [h for h, (lane, at) in parked_keys.items() if at <= now and lane in lanes]
        taken = sorted(set(due) - set(skip), key=lambda name: (parked_keys[name][1], name))[:limit]
        parked_keys |= {name: (parked_keys[name][0], now) for name in taken}
        return taken

    def read_parked(self, parked_keys, each):
        return [row for name in parked_keys for row in self._parked(name)[:each]]

    def unpark_keys(self, parked_keys):
        self._write()
        for name in parked_keys:
            if not self._parked(name):
                del self.store.parked_keys[name]

    def delete(self, rows):
        self._write()
        for row in self._stored(rows):
            del self.store.rows[row.position]

    def set_crashes(self, rows, crashes):
        self._write()
        for row in self._stored(rows):
            row.crashes = crashes

    def park(self, rows, failures=()):
        """In several transactions, as a store parks a long backlog."""
        failed = {failure.row.position for failure in failures}
        self._park([row for row in rows if row.position in failed], failures)
        for row in rows:
            if row.position not in failed:
                self._park([row])

    def _park(self, rows, failures=()):
        self._write()
        store = self.store
        for row in self._stored(rows):
            row.parked_as = parking_name(row)
            store.parked_keys.setdefault(row.parked_as, (row.lane, store.now))
        for failure in failures:
            row = store.rows[failure.row.position]
            row.attempts, row.crashes = failure.attempts, 0
            delay = math.inf if failure.delay is None else failure.delay
            store.parked_keys[row.parked_as] = row.lane, store.now + delay
            if failure.delay is None:
                store.dead.add(row.position)
            if failure.skipped and row.key == row.parked_as:
                store.skipped.add(row.position)
                store.parked_keys[row.parked_as] = row.lane, store.now
                row.parked_as = f"\x7f{row.position}"
                store.parked_keys[row.parked_as] = row.lane, math.inf

    def park_strays(self, lane, within, claimed):
        rows = [row for row in self._lane(lane)[:within] if row.position not in claimed]
        self.park(
            [r for r in rows if r.key and any(r.position < p.position for p in self._parked(r.key))]
        )

    def _write(self):
        self.writes_left -= 1
        if self.writes_left < 0:
            raise Killed

    def _owned(self):
        return [lane for lane, owner in self.store.owners.items() if owner == self.lease]

    def _lane(self, lane):
        return self.store.select(lambda row: row.parked_as is None and row.lane == lane)

    def _parked(self, name):
        return self.store.select(lambda row: row.parked_as == name)

    def _stored(self, rows):
        """A statement misses a row that has moved since it was read."""
        pairs = [(row, self.store.rows.get(row.position)) for row in rows]
        return [stored for row, stored in pairs if stored and stored.parked_as == row.parked_as]
