"""What kind of function a callable is, without the cost of importing `inspect`."""

from collections.abc import Coroutine
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType

# The values of inspect.CO_GENERATOR, CO_COROUTINE and CO_ASYNC_GENERATOR.
_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200

# Types of result seen to leave no work for later, so that the usual call pays one set look-up.
FINISHED: set[type] = set()
_MAX_FINISHED = 4096  # A program may make classes without end.


def is_coroutine(result: object) -> bool:
    """Also true of the kinds that Cython and aiohttp make."""
    kind = type(result)
    if kind is CoroutineType or issubclass(kind, Coroutine):
        return True
    if kind not in (GeneratorType, AsyncGeneratorType):
        if len(FINISHED) >= _MAX_FINISHED:
            FINISHED.clear()
        FINISHED.add(kind)
    return False


def is_async(fn: object) -> bool:
    return bool(_flags(fn) & _COROUTINE)


def is_generator(fn: object) -> bool:
    return bool(_flags(fn) & (_GENERATOR | _ASYNC_GENERATOR))


def innermost(fn: object) -> object:
    """The function beneath any decorators, such as `contextmanager`."""
    if not hasattr(fn, "__wrapped__"):
        return fn
    from inspect import unwrap

    return unwrap(fn)  # type: ignore[arg-type]


def name_of(fn: object) -> str:
    """A name that is safe to log: a `repr` could show arguments."""
    while isinstance(fn, partial):
        fn = fn.func
    return getattr(fn, "__qualname__", type(fn).__qualname__)


def _flags(fn: object) -> int:
    while isinstance(fn, partial):
        fn = fn.func
    code = getattr(fn, "__code__", None) or getattr(type(fn).__call__, "__code__", None)
    return code.co_flags if code else 0
