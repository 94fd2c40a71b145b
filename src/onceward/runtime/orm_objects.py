"""Finds the ORM objects that a call brings with it, so that a replay can start from the same ones.

A failed attempt leaves its changes on them. `account.balance -= 10` would then apply twice.
"""

import gc
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import islice
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

Restore = Callable[[], None]

_CONTAINERS = (dict, list, tuple, set, frozenset)
# Values that hold nothing and cannot change.
SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
# As far as `view.form.instance` or `self.request.user`.
_MAX_DEPTH = 2
# A look-up table would be too slow to search on each call. So a long container is searched only if
# its first items lead to an ORM object, and behind an attribute, a very long one not at all.
_SAMPLE, _MAX_ITEMS = 100, 1000
_MACHINERY = ("onceward.", "sqlalchemy.", "logging")


class Snapshot:
    """How to put back the ORM objects that a call brings, and the other objects that hold them."""

    def __init__(self) -> None:
        self.restores: list[Restore] = []
        self._noted: list[tuple[dict[str, Any], dict[str, Any], Callable[[type], bool]]] = []

    def note(self, holder: object, is_wanted: Callable[[type], bool]) -> None:
        if type(holder).__dictoffset__:
            attributes = object.__getattribute__(holder, "__dict__")
            self._noted.append((attributes, dict(attributes), is_wanted))

    def restore_holders(self) -> None:
        """Take away the ORM objects that an attempt left on them.

        A `cached_property` would give the next attempt what the last one changed, and a serialiser
        would update a row that was never created.
        """
        for attributes, earlier, is_wanted in self._noted:
            for name, value in list(attributes.items()):
                first = value[0] if type(value) in (list, tuple) and value else value
                if not is_wanted(type(first)):
                    continue
                if name in earlier:
                    attributes[name] = earlier[name]
                else:
                    attributes.pop(name, None)


def find(
    roots: object, is_wanted: Callable[[type], bool], snapshot: Snapshot | None = None
) -> Iterator[Any]:
    """Through closures, containers and attributes, and from each object found to its relatives."""
    return _search([(roots, 0)], is_wanted, snapshot, sampling=False)


def _search(
    queue: list[tuple[Any, int]],
    is_wanted: Callable[[type], bool],
    snapshot: Snapshot | None,
    *,
    sampling: bool,
) -> Iterator[Any]:
    seen: dict[int, object] = {}
    for value, depth in queue:  # It grows as this goes.
        kind: Any = type(value)  # Not `isinstance`, which would make a lazy object load.
        if id(value) in seen or (base := _base_of(kind)) is type:
            continue
        seen[id(value)] = value
        inner: Any = ()
        if base in _CONTAINERS:
            if (size := base.__len__(value)) <= _SAMPLE:
                inner = _items(base, value)
            elif depth == 0 or size <= _MAX_ITEMS:
                inner = list(islice(_items(base, value), _SAMPLE))
                sample = _search([(inner, depth)], is_wanted, None, sampling=True)
                if not sampling:
                    inner = () if next(sample, None) is None else _items(base, value)
        elif kind is FunctionType:
            held = gc.get_referents(*value.__closure__ or ())
            inner = *held, value.__defaults__, value.__kwdefaults__
        elif base is partial:
            inner = gc.get_referents(value)
        elif is_wanted(kind):
            yield value
            inner, depth = _attributes(value), 0
        elif depth < _MAX_DEPTH and not str(kind.__module__).startswith(_MACHINERY):
            inner, depth = _attributes(value), depth + 1
            if snapshot:
                snapshot.note(value, is_wanted)
        for item in list(inner):
            if type(item) not in SCALARS:
                queue.append((item, depth))


@lru_cache(1024)
def _base_of(kind: type) -> Any:
    """A container's, `type` for what is not searched, or `partial` for what wraps a function."""
    if issubclass(kind, type | ModuleType):
        return type
    if issubclass(kind, CellType | MethodType | partial):
        return partial
    return next((base for base in _CONTAINERS if issubclass(kind, base)), None)


def _items(base: Any, container: Any) -> Any:
    return dict.values(container) if base is dict else base.__iter__(container)


def _attributes(value: object) -> Any:
    if type(value).__dictoffset__:
        return object.__getattribute__(value, "__dict__").values()
    return gc.get_referents(value) if hasattr(type(value), "__slots__") else ()


def remember_contents(*values: object) -> Restore:
    """Of the dicts, lists and sets among `values`, and of those inside them."""
    noted: dict[int, tuple[Any, Any, Any]] = {}
    queue = list(values)
    for value in queue:
        base: Any = next((b for b in (dict, list, set) if issubclass(type(value), b)), None)
        if issubclass(type(value), OrderedDict):  # Its order is kept apart from the dict's.
            base = OrderedDict
        if base and id(value) not in noted:
            noted[id(value)] = (base, value, contents := base.copy(value))
            items = contents.values() if issubclass(base, dict) else contents
            queue += [item for item in items if type(item) not in SCALARS]

    def restore() -> None:
        # In place, and past a subclass's own methods, which would tell the ORM of a change.
        for base, value, contents in noted.values():
            if _identities(base.copy(value)) != _identities(contents):
                base.clear(value)
                (list.extend if base is list else base.update)(value, contents)

    return restore


def _identities(container: Any) -> list[int]:
    """Since `==` on an ORM's values may load them, or build an expression."""
    items = [*container, *container.values()] if isinstance(container, dict) else container
    return list(map(id, items))
