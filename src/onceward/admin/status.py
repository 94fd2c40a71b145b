"""Each queue's counts, and whether it is paused."""

from collections import Counter
from typing import Literal

from msgspec import Struct, structs

from onceward.stores.calls import Run, fetch
from onceward.stores.counting import Census, Tally
from onceward.stores.operations.admin import counts, pauses


class QueueStatus(Struct, frozen=True):
    """Each message counts once. `blocked` ones wait behind a retrying or dead one of their key."""

    ready: int = 0
    delayed: int = 0
    retrying: int = 0
    blocked: int = 0
    dead: int = 0
    workers: int = 0
    # The age in seconds of the oldest message that has fallen due and is not dead. Not part of ==.
    oldest: float | None = None
    paused: str | None = None
    paused_by: Literal["operator", "destination"] | None = None
    # Whether some count comes from a sample.
    estimated: bool = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QueueStatus) and self._steady() == other._steady()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._steady())

    def _steady(self) -> tuple[object, ...]:
        return structs.astuple(structs.replace(self, oldest=None))


def read_status(run: Run, census: Census) -> dict[str, QueueStatus]:
    # An operator's pause comes last, and so hides a destination's.
    listed = sorted(fetch(run, pauses.list_pauses()), key=lambda pause: pause.by_operator)
    reasons = {p.queue: (p.reason, "operator" if p.by_operator else "destination") for p in listed}
    workers: Counter[str] = Counter()
    for queue, count in fetch(run, counts.list_served()):
        if not queue.startswith("("):  # Not a queue, but a declarer of schedules.
            workers[queue] += count
    statuses, occupied = {}, set(census.queues())
    for queue in sorted({*occupied, *workers, *reasons}):
        # There may be thousands of empty ones, so they get no statement of their own.
        empty = Tally(Counter(workers=workers[queue]), None, False)
        states, oldest, estimated = census.tally(queue) if queue in occupied else empty
        paused, by = reasons.get(queue, (None, None))
        statuses[queue] = structs.replace(
            QueueStatus(), **states, oldest=oldest, paused=paused, paused_by=by, estimated=estimated
        )
    return statuses
