"""Results and signals to text and back, with their types."""

from contextlib import suppress
from typing import Any

from onceward.errors import InvalidMessage
from onceward.message import records
from onceward.transactions import results

# Of a workflow's arguments, a result or a signal. A run's whole history is read at each resume.
MAX_VALUE = 4 * 1024 * 1024


def encode(value: object, module: str | None, what: str) -> str | None:
    """`module` is where the function is defined, and `what` names the value in an error."""
    if value is None:
        return None
    return check_size(results.encode(value, module, f"{what} cannot be stored."), what).decode()


def decode(text: str | None, module: str | None) -> Any:
    if text is None:
        return None
    return results.decode(text.encode(), module, "A stored value cannot be built here.")


def copy(value: Any, module: str | None) -> Any:
    """Copies data. Anything else, such as a client, is shared."""
    kind = type(value)
    if kind in (list, tuple):
        return kind([copy(item, module) for item in value])
    if kind is dict:
        return {key: copy(item, module) for key, item in value.items()}
    if kind in (set, bytearray):
        return kind(value)
    if isinstance(value, list | tuple | dict) or records.field_names(kind) is not None:
        with suppress(InvalidMessage):
            return results.decode(results.encode(value, module), module)
    return value


def check_size(data: bytes, what: str) -> bytes:
    if len(data) > MAX_VALUE:
        raise InvalidMessage(
            f"{what} takes {len(data):,} bytes, over the limit of {MAX_VALUE:,}. "
            "Store it elsewhere and pass a reference."
        )
    return data
