"""The messages that move a run on, each with the rows that must commit together with it.

A message says only which run to look at, so a repeat or a stale one does no harm. The run's id is
its key, so one worker at a time advances the run.
"""

from os import urandom
from time import time, time_ns
from typing import Any, NamedTuple, Unpack

import msgspec

from onceward.message import outgoing
from onceward.message.outgoing import Batch, Sending
from onceward.message.slots import slot_of
from onceward.message.timing import FIRST_TIME
from onceward.runs import tracing
from onceward.runs.history import Event, write_event
from onceward.runs.states import State
from onceward.runs.values import check_size
from onceward.stores.operations.runs import runs

# The id of the signal that cancels a run. Any other is hexadecimal.
CANCEL = "cancel"


class Address(NamedTuple):
    """Of one run."""

    queue: str
    name: str
    id: str

    @property
    def slot(self) -> str:
        return slot_of(self.name, self.id)


class Start(msgspec.Struct, omit_defaults=True):
    """What never changes about a run."""

    queue: str
    version: int
    # As a payload is encoded.
    arguments: str
    # Those of its first message, which carry its trace.
    headers: dict[str, str] = {}
    parent: Address | None = None
    # Of a delayed start: its message's id, and about when it is due.
    timer: str | None = None
    due_at: float = 0

    def is_due(self, woken_by: str, now: float) -> bool:
        """A second start with the same id must not cut the delay short."""
        return woken_by == self.timer or self.due_at <= now


read_start = msgspec.json.Decoder(Start).decode


def starting(
    run: Address,
    version: int,
    arguments: bytes,
    parent: Address | None = None,
    **options: Unpack[Sending],
) -> Batch:
    with tracing.span(f"start {run.name}", run.name, run.id):
        batch = waking(run, starts=True, **options)
    headers = msgspec.json.decode(batch.headers or "{}")
    start = Start(run.queue, version, check_size(arguments, "The call").decode(), headers, parent)
    if due := batch.due:
        start.timer, start.due_at = batch.ids[0], due + time() if due < FIRST_TIME else due
    row = (run.slot, run.id, run.name, State.RUNNING.value, msgspec.json.encode(start))
    batch.calls.append(runs.add_run(*row))
    return batch


def waking(run: Address, *, starts: bool = False, **options: Unpack[Sending]) -> Batch:
    """Only a message that `starts` begins a run, so that a signal does not cut its delay short."""
    payload: dict[str, Any] = {"workflow": run.name, "run": run.id}
    return outgoing.one(
        run.queue, payload | {"starts": True} if starts else payload, run.id, **options
    )


def signalling(run: Address, signal: Event, id: str | None = None) -> Batch:
    """An id begins with its time, to keep the order of one transaction's signals."""
    batch, id = waking(run), id or f"{time_ns():016x}{urandom(8).hex()}"
    batch.calls.append(runs.add_signal(run.slot, id, write_event(signal)))
    return batch


def cancelling(run: Address) -> Batch:
    return signalling(run, Event("run", "", "cancelled"), CANCEL)
