"""A run that a workflow has started."""

from dataclasses import dataclass
from typing import Generic, TypeVar

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Child(Generic[T_co]):
    """Give it to `flow.result`. `name` is that of the step that started it."""

    name: str
    id: str
    _module: str | None = None
