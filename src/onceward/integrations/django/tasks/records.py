"""What is stored of a Django task, and the `TaskResult` that it adds up to. No I/O.

It is a history, in the table that workflows use. Turn 1 is the call, the later turns are the start
and the failure of each attempt, and the outcome is the value that it returned.
"""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import msgspec
from django.conf import settings
from django.utils import timezone
from django.utils.module_loading import import_string

from onceward.integrations.django.tasks.api import base, normalize_json
from onceward.message.slots import slot_of
from onceward.runs.history import OUTCOME
from onceward.stores.operations.runs import StoredEvent

CALL = 1
Status = base.TaskResultStatus


class Call(msgspec.Struct, omit_defaults=True):
    """Also the message's payload. Times are in seconds since 1970."""

    task: str
    args: list[Any]
    kwargs: dict[str, Any]
    queue_name: str
    time: float
    priority: int = 0
    run_after: float | None = None


class Started(msgspec.Struct, tag=True):
    time: float
    worker: str


class Failed(msgspec.Struct, tag=True):
    time: float
    error_class: str
    traceback: str
    is_final: bool


class Returned(msgspec.Struct, tag=True):
    time: float
    # As JSON.
    value: str


Change = Started | Failed | Returned
write = msgspec.json.Encoder().encode
read_call = msgspec.json.Decoder(Call).decode
_read_change = msgspec.json.Decoder(Change).decode


def slot_for(alias: str, id: str) -> str:
    return slot_of(f"django.tasks {alias}", id)


def as_json(value: object) -> str:
    return json.dumps(normalize_json(value))


def find_task(path: str) -> Any:
    """Raises `ImportError` unless it is a task, so that a message can call nothing else."""
    if not isinstance(task := import_string(path), base.Task):
        raise ImportError(f"{path} is not a task.")
    return task


def task_of(call: Call, alias: str) -> Any:
    task = find_task(call.task)
    given = {"priority": call.priority, "queue_name": call.queue_name, "backend": alias}
    if call.run_after is not None:
        given["run_after"] = moment(call.run_after)
    is_same = all(getattr(task, name) == value for name, value in given.items())
    return task if is_same else task.using(**given)


def new_result(task: Any, id: str, call: Call, alias: str) -> Any:
    return base.TaskResult(
        task=task,
        id=id,
        status=Status.READY,
        enqueued_at=moment(call.time),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=call.args,
        kwargs=call.kwargs,
        backend=alias,
        errors=[],
        worker_ids=[],
    )


def changes_in(events: Iterable[StoredEvent]) -> list[Change]:
    in_order = sorted(events, key=lambda event: (event.turn == OUTCOME, event.turn))
    return [_read_change(event.payload) for event in in_order if event.turn != CALL]


def apply(result: Any, change: Change) -> None:
    time, fields = moment(change.time), dict[str, Any]()
    match change:
        case Started():
            result.worker_ids.append(change.worker)
            fields = {"status": Status.RUNNING, "last_attempted_at": time, "finished_at": None}
            fields["started_at"] = result.started_at or time
        case Failed():
            path, text = change.error_class, change.traceback
            result.errors.append(base.TaskError(exception_class_path=path, traceback=text))
            final = {"status": Status.FAILED, "finished_at": time}
            fields = final if change.is_final else {"status": Status.READY}
        case Returned():
            # Django gives a backend no other way to set the value.
            fields = {"status": Status.SUCCESSFUL, "_return_value": json.loads(change.value)}
            fields["finished_at"] = time
    for name, value in fields.items():
        object.__setattr__(result, name, value)  # It is frozen.


def path_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def moment(seconds: float) -> datetime:
    aware = datetime.fromtimestamp(seconds, UTC)
    return aware if settings.USE_TZ else timezone.make_naive(aware, timezone.get_default_timezone())


def seconds_of(time: datetime) -> float:
    if timezone.is_naive(time):
        time = timezone.make_aware(time, timezone.get_default_timezone())
    return time.timestamp()
