"""A priority is a queue of its own in the database: `mail^10` holds `mail`'s messages of 10."""

import re

from onceward.errors import InvalidMessage

# No queue's own name has it.
MARK = "^"
LOWEST, HIGHEST = -100, 100
# MySQL stores 100 characters of a queue's name.
LONGEST_QUEUE = 100 - len(f"{MARK}{LOWEST}")
_STORED = re.compile(r"(.+)\^(-?[1-9][0-9]{0,2})")


def stored_name(queue: str, priority: int) -> str:
    return f"{queue}{MARK}{priority}" if priority else queue


def split_name(stored: str) -> tuple[str, int]:
    """The queue and the priority."""
    found = _STORED.fullmatch(stored)
    return (found[1], int(found[2])) if found else (stored, 0)


def priority_bounds(queue: str) -> list[str]:
    """The names between which all its priorities sort. Empty if it can have no priority."""
    return [f"{queue}{MARK}", f"{queue}{MARK}:"] if len(queue) <= LONGEST_QUEUE else []


def check_priority(priority: object, queue: str, *, has_key: bool) -> int:
    if not isinstance(priority, int) or isinstance(priority, bool) or abs(priority) > HIGHEST:
        raise InvalidMessage(
            f"A priority is a whole number from {LOWEST} to {HIGHEST}; got {priority!r}."
        )
    if priority and has_key:
        raise InvalidMessage(
            "A message cannot have both a key and a priority: it would overtake its key's "
            "earlier messages. Drop one of them, or use a queue of its own."
        )
    if priority and len(queue) > LONGEST_QUEUE:
        raise InvalidMessage(
            f"A queue with priorities has a name of at most {LONGEST_QUEUE} characters."
        )
    return int(priority)
