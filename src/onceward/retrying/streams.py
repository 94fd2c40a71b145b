"""Arguments that an attempt uses up: streams, which may be rewound, and iterators."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from onceward.retrying.functions import is_async

# Types seen to be neither, so that the usual call pays one set look-up for each argument.
REUSABLE: set[type] = set()
_MAX_REUSABLE = 4096  # A program may make classes without end.

# An argument and the offset to go back to, or None if there is no way back.
Mark = tuple[Any, int | None]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def mark(fn: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Mark]:
    """Note where each stream stands, before the first attempt."""
    marks = [(arg, _offset(arg)) for arg in (*args, *kwargs.values()) if _gets_used_up(arg)]
    if marks and args and marks[0][0] is args[0] and _is_method_of(args[0], fn):
        del marks[0]  # A reader or pager that retries its own method looks after its position.
    return marks


def rewind(marks: Iterable[Mark]) -> str | None:
    """Put each stream back. Return the reason if that cannot be done."""
    for argument, offset in marks:
        if offset is not None:
            with suppress(Exception):  # such as a file that the failed attempt closed
                argument.seek(offset)
                if argument.tell() == offset:
                    continue
        return (
            f"an argument of type {type(argument).__name__} cannot be rewound, so another attempt "
            "could see only part of it. Pass a list, bytes or an open seekable file, or create it "
            "inside the function"
        )
    return None


def hidden(arguments: Arguments) -> str | None:
    """Look for a stream inside a container, as in `files={"f": file}`. Return it as a reason.

    Only after a failure, so that success costs nothing; by then its first offset is unknown.
    """
    level = [*arguments[0], *arguments[1].values()]
    for _ in range(3):  # As deep as `files=[("f", ("name", file))]`.
        containers = {id(item): item for item in level if type(item) in (dict, list, tuple)}
        level = [v for c in containers.values() for v in (c.values() if type(c) is dict else c)]
        for item in filter(_gets_used_up, level):
            return (
                f"a {type(item).__name__} inside an argument cannot be rewound, so another "
                "attempt could see only part of it. Pass it as an argument of its own"
            )
    return None


def _gets_used_up(argument: object) -> bool:
    kind = type(argument)
    if kind in REUSABLE:
        return False
    # A database cursor iterates too, but each `execute` starts it afresh.
    iterates = hasattr(kind, "__next__") or hasattr(kind, "__anext__")
    if _is_stream(kind) or (iterates and not hasattr(kind, "execute")):
        return True
    if hasattr(kind, "__getattr__") and hasattr(kind, "__enter__"):
        return _is_stream(argument)  # a proxy for a file, as NamedTemporaryFile returns
    if len(REUSABLE) >= _MAX_REUSABLE:
        REUSABLE.clear()
    REUSABLE.add(kind)
    return False


def _is_stream(thing: object) -> bool:
    # `read` alone is not enough: many a client and repository has one.
    others = ("seek", "readable", "readinto", "readline")
    return hasattr(thing, "read") and any(hasattr(thing, name) for name in others)


def _offset(stream: Any) -> int | None:
    with suppress(Exception):
        mode = getattr(stream, "mode", "")
        appends = isinstance(mode, str) and "a" in mode  # Its writes ignore the offset.
        seekable = getattr(stream, "seekable", lambda: True)
        if not (appends or is_async(stream.seek) or is_async(stream.tell)) and seekable():
            return int(stream.tell())
    return None


def _is_method_of(receiver: object, fn: object) -> bool:
    method = getattr(type(receiver), getattr(fn, "__name__", ""), None)
    return method is not None and getattr(method, "__qualname__", 0) == getattr(
        fn, "__qualname__", None
    )
