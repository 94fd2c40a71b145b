"""Gives each queue one handler, which finds the task or workflow that a message names."""

from collections.abc import Callable
from typing import Any

from onceward.errors import ConfigurationError, Postponed, Reject
from onceward.message import Message
from onceward.worker import Worker
from onceward.workflows.runnable import Runnable

# How soon a message is tried again that only another worker knows what to do with.
LEAVE_FOR = 1.0


class Routes:
    """Of one queue."""

    def __init__(self, first: Runnable[Any, Any]) -> None:
        self.first = first
        self.by_name: dict[str, Any] = {}

    def find(self, message: Message) -> Any:
        """None if this worker does not know it."""
        payload, kind = message.payload, self.first.kind
        if type(payload) is not dict or type(name := payload.get(kind)) is not str:
            raise Reject(f"This queue holds the runs of a {kind}. Send one with its `start`.")
        return self.by_name.get(name)

    def require(self, message: Message) -> Any:
        if (found := self.find(message)) is None:
            raise Postponed(LEAVE_FOR)
        return found


def add_route(
    worker: Worker, runnable: Runnable[Any, Any], queue: str, register: Callable[[Routes], None]
) -> None:
    """`register` gives the worker the queue's handler, if it has none yet."""
    if (routes := worker._routes.get(queue)) is None:
        register(routes := Routes(runnable))
        worker._routes[queue] = routes
        worker._handlers[queue].takes_all_slots = True
    if routes.by_name.get(runnable.name, runnable) is not runnable:
        raise ConfigurationError(f"Two functions are named {runnable.name!r}. Give one a name=.")
    if len({_form_of(each) for each in (routes.first, runnable)}) > 1 or (
        routes.first._options != runnable._options
    ):
        raise ConfigurationError(
            f"{routes.first.name} and {runnable.name} share the queue {queue!r}, and so one "
            "handler. Make them both plain or both async, with the same options, or drop queue=."
        )
    routes.by_name[runnable.name] = runnable


def _form_of(runnable: Runnable[Any, Any]) -> tuple[str, bool]:
    return runnable.kind, runnable._is_async
