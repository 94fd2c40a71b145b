"""Notices a step that an async workflow never awaited, and so would skip in silence."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def async_counted(method: F) -> F:
    """Counts each call in its flow's `_unawaited`, until it starts."""

    @wraps(method)
    async def start(flow: Any, args: Any, kwargs: Any) -> Any:
        flow._unawaited -= 1
        return await method(flow, *args, **kwargs)

    @wraps(method)
    def call(flow: Any, /, *args: Any, **kwargs: Any) -> Any:
        flow._unawaited += 1
        return start(flow, args, kwargs)

    return cast(F, call)


def counted(method: F) -> F:
    """A plain call starts at once."""
    return method
