"""Records: instances of dataclasses, attrs classes, msgspec Structs and Pydantic models.

A payload keeps a record's fields but not its class. The handler's payload type builds it again.
"""

import dataclasses
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import permutations
from typing import Any
from uuid import UUID

import msgspec

from onceward.errors import InvalidMessage
from onceward.message.object_ids import object_id_types

_KEPT_IN_STRUCTS = (bytes, bytearray, date, datetime, Decimal, time, timedelta, UUID)
_SCALARS = frozenset({str, int, bool, type(None)})


def is_model(kind: type) -> bool:
    return hasattr(kind, "__pydantic_root_model__")


def field_names(kind: Any) -> list[str] | None:
    """The fields that a record's class declares. None for any other class."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if issubclass(kind, msgspec.Struct):
        return list(kind.__struct_fields__)
    if is_model(kind):
        return list(kind.model_fields)
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    return None


def contents(value: Any, *, private: bool = True) -> dict[str, Any] | None:
    """Each field's value, whether or not the class would serialise it. None if not a record."""
    if (names := field_names(type(value))) is None:
        return None
    fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
    if is_model(type(value)):
        fields |= value.__pydantic_extra__ or {}
        if private:
            fields |= value.__pydantic_private__ or {}
    return fields


def serialised(value: Any) -> Any:
    """What a payload keeps of a record. None if it is not one."""
    if isinstance(value, type):
        return None
    if isinstance(value, msgspec.Struct):
        return msgspec.to_builtins(value, builtin_types=_KEPT_IN_STRUCTS + object_id_types())
    if hasattr(value, "model_dump") and not dataclasses.is_dataclass(value):
        return value.model_dump(round_trip=True)
    return contents(value)


def converter(kind: Any) -> Callable[[Any], Any]:
    """Builds a `kind` from a decoded payload."""
    if hasattr(kind, "model_validate"):
        return partial(kind.model_validate, by_name=True)
    return partial(msgspec.convert, type=kind, dec_hook=_convert_model)


def _convert_model(kind: Any, value: object) -> object:
    """For a Pydantic model inside another type, as in `list[Order]`."""
    return kind.model_validate(value, by_name=True) if hasattr(kind, "model_validate") else value


def check_arrival(payload: object, decoded: object) -> None:
    """Refuse a payload unless a handler's `type=` can get each of its records back unchanged."""
    samples: dict[tuple[object, type], object] = {}
    for place, record, stored in _find(payload, decoded, ()):
        _check_record(record, stored)
        samples[place, type(record)] = stored
    if len({kind for _, kind in samples}) == 1:
        return
    by_place: dict[object, list[type]] = {}
    for place, kind in samples:
        by_place.setdefault(place, []).append(kind)
    by_kind = {kind: stored for (_, kind), stored in samples.items()}
    rivals = {pair for kinds in by_place.values() for pair in permutations(kinds, 2)}
    rivals |= {(base, kind) for base, kind in permutations(by_kind, 2) if issubclass(kind, base)}
    for reader, kind in rivals:
        if _can_read(reader, by_kind[kind]):
            raise InvalidMessage(
                f"The payload mixes {reader.__qualname__} and {kind.__qualname__}, and a handler "
                "could take one for the other. Give each a tag of its own, or send dicts."
            )


def _find(sent: Any, got: Any, place: tuple[object, ...]) -> Iterator[tuple[object, Any, Any]]:
    """Each outermost record, with what was stored for it. The items of a list share a place."""
    if isinstance(sent, dict):
        for key, item, stored in zip(sent, sent.values(), got.values(), strict=False):
            yield from _find(item, stored, (*place, key))
    elif isinstance(sent, list | tuple):
        for index, (item, stored) in enumerate(zip(sent, got, strict=True)):
            yield from _find(item, stored, (*place, None if isinstance(sent, list) else index))
    elif type(sent) not in _SCALARS and field_names(type(sent)) is not None:
        yield place, sent, got


def _can_read(kind: type, stored: object) -> bool:
    try:
        converter(kind)(stored)
    except Exception:
        return False
    return True


def _check_record(record: object, stored: object) -> None:
    name = type(record).__qualname__
    try:
        arrived = converter(type(record))(stored)
    except Exception as error:
        # Only msgspec's complaints about annotations are sure not to quote the payload.
        safe = type(error) in (TypeError, NameError) and not is_model(type(record))
        reason = str(error) if safe else type(error).__name__
        raise InvalidMessage(
            f"A handler could not build {name} again from its fields ({reason}). Make each value "
            "fit its annotation and exclude no required field, or send a dict."
        ) from None
    if (path := difference(record, arrived)) is not None:
        raise InvalidMessage(
            f"{name}{path} would reach its handler changed. Annotate the field with its value's "
            "exact class, tag the members of a union, and let no exclusion, serialiser or "
            "validator alter it. Or send a dict."
        )


def difference(sent: Any, got: Any) -> str | None:
    """The path to the first field that differs. A record's own `==` may leave fields out."""
    if type(sent) in _SCALARS:
        return None if sent == got else ""
    if isinstance(sent, dict) and isinstance(got, dict) and sent.keys() == got.keys():
        parts = [("[…]", item, got[key]) for key, item in sent.items()]
    elif isinstance(sent, list | tuple) and isinstance(got, list | tuple):
        if len(sent) != len(got) or isinstance(sent, list) != isinstance(got, list):
            return ""
        parts = [("[…]", *pair) for pair in zip(sent, got, strict=True)]
    elif (fields := contents(sent)) is not None:
        others = contents(got) or {}
        if _origin(sent) is not _origin(got) or fields.keys() != others.keys():
            return ""
        parts = [(f".{name}", item, others[name]) for name, item in fields.items()]
    else:
        return None if sent == got or (sent != sent and got != got) else ""  # NaN is unequal.
    for step, item, other in parts:
        if (path := difference(item, other)) is not None:
            return step + path
    return None


def _origin(record: object) -> object:
    """A record's class. To Pydantic, `Page[Item]` is a subclass that equals `Page`."""
    return getattr(record, "__pydantic_generic_metadata__", {}).get("origin") or type(record)
