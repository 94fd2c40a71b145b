"""The spans of a run, which all belong to the trace that started it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

from onceward import events

_UNTRACED = nullcontext()


def span(
    name: str, workflow: str, id: str, origin: Mapping[str, str] | None = None
) -> AbstractContextManager[None]:
    """In the trace of the headers `origin`, if they have one, and otherwise in the current one."""
    if events.tracer is None:
        return _UNTRACED
    attributes = {"onceward.workflow": workflow, "onceward.run": id}
    return events.tracer.span(name, attributes, origin or {})
