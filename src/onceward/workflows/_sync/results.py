# Generated from ../_async/results.py by scripts/generate_sync.py.
"""Waits for a run's outcome, from any process."""

from functools import partial
from math import inf
from time import monotonic
from typing import Any

from onceward.errors import RunCancelled, RunFailed, TransactionError, WaitTimeout
from onceward.message.slots import slot_of
from onceward.retrying import Duration, seconds
from onceward.runs import values
from onceward.runs.history import Event, read_event
from onceward.runs.states import State
from onceward.runtime.concurrency import sleep
from onceward.stores.operations.contents import dedupe_keys
from onceward.stores.operations.runs import runs
from onceward.transactions._sync.database import Database
from onceward.transactions.context import current
from onceward.transactions.delayed import as_id

_FIRST_LOOK, _LAST_LOOK = 0.002, 0.2


def wait_for_result(
    db: Database, runnable: Any, id: str, timeout: Duration | None
) -> Any:
    if (tx := current.get()) and tx._open:
        raise TransactionError("A run starts after the commit. Ask for its result outside `tx`.")
    started, slot = monotonic(), slot_of(runnable.name, id)
    deadline = started + (inf if timeout is None else seconds(timeout, "timeout"))
    retrying: Any = db._settings.upkeep.call
    fetch = partial(retrying, db._pool.fetch)
    find_stop = _find_death if runnable.kind == "task" else _find_parking
    while True:
        waited, is_last = monotonic() - started, monotonic() >= deadline
        stored = fetch(runs.read_outcome(slot))
        outcome = read_event(stored[0]) if stored else None
        if not outcome and (is_last or waited > _LAST_LOOK / 4):
            outcome = find_stop(fetch, runnable.queue, slot, id)
        if outcome:
            return value_of(outcome, runnable._module, f"The run {id} of {runnable.name}")
        if is_last:
            raise WaitTimeout(
                f"The run {id} of {runnable.name} has no result yet. It may be running, waiting "
                "for a worker or for another attempt: see `onceward status`. Or it has expired, "
                "or was never started."
            )
        pause = min(max(waited / 4, _FIRST_LOOK), _LAST_LOOK)
        sleep(max(0, min(pause, deadline - monotonic())))


def value_of(outcome: Event, module: str | None, run: str) -> Any:
    if outcome.outcome == "done":
        return values.decode(outcome.value, module)
    if outcome.outcome == "cancelled":
        raise RunCancelled(f"{run} was cancelled.")
    failure = RunFailed(
        f"{run} {'is ' * (outcome.outcome == 'parked')}{outcome.outcome}: {outcome.error}"
    )
    failure.traceback = outcome.traceback
    raise failure


def _find_death(fetch: Any, queue: str, slot: str, id: str) -> Event | None:
    """A task's failure is its dead message, which an operator can still retry."""
    for message in fetch(dedupe_keys.find_dedupe_ids(queue, [slot])) or [as_id(id)]:
        for text in fetch(runs.find_death(message)) if message else ():
            lines = text.rstrip().splitlines()
            last_frame = max(
                (n for n, line in enumerate(lines) if line.startswith("  ")), default=-1
            )
            error = "\n".join(lines[last_frame + 1 :]) or text
            return Event("run", "", "failed", error=error, traceback=text)
    return None


def _find_parking(fetch: Any, queue: str, slot: str, id: str) -> Event | None:
    if any(run.state == State.PARKED for run in fetch(runs.read_runs([slot]))):
        for event in map(read_event, fetch(runs.read_last_event(slot))):
            return event if event.outcome == "parked" else None
    return None
