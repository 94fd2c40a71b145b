"""Checks what an operator passes."""

from collections.abc import Iterable
from uuid import UUID

import msgspec

from onceward.errors import ConfigurationError
from onceward.message.object_ids import object_id_types
from onceward.message.outgoing import Key

Ids = str | UUID | Iterable[str | UUID]
Keys = Key | Iterable[Key]


def check_ids(ids: Ids) -> list[str]:
    return sorted(set(map(check_id, _several(ids))))


def check_id(id: object) -> str:
    text = str(id)
    try:
        return str(UUID(text))
    except ValueError:
        name = "A URL" if "://" in text else repr(text[:80])  # A URL may hold a password.
        raise ConfigurationError(
            f"{name} is not a message id. Pass a UUID from a list of dead or stuck messages."
        ) from None


def check_keys(keys: Keys) -> set[str]:
    return set(map(check_key, _several(keys)))


def check_key(key: object) -> str:
    if not isinstance(key, (str, int, UUID, *object_id_types())) or key == "":
        raise ConfigurationError(
            "A key is text that is not empty, a whole number, a UUID or an ObjectId."
        )
    return str(key)


def check_limit(limit: int) -> int:
    if type(limit) is not int or not 0 < limit < 2**31:
        raise ConfigurationError("The limit must be a whole number from 1 to 2,147,483,647.")
    return limit


def check_json(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        raise ConfigurationError(
            'The value is not JSON. Put text in double quotes, as in "label-1".'
        ) from None


def _several(value: object) -> Iterable[object]:
    return value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
