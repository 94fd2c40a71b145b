"""A priority is a queue of its own in the database: `mail^10` holds `mail`'s messages of 10."""

from onceward.errors import InvalidMessage

# No queue's own name has it.
MARK = "^"
LOWEST, HIGHEST = -100, 100
# MySQL stores 100 characters of a queue's name.
LONGEST_QUEUE = 100 - len(f"{MARK}{LOWEST}")


def stored_name(queue: str, priority: int) -> str:
    return f"{queue}{MARK}{priority}" if priority else queue


def split_name(stored: str) -> tuple[str, int]:
    """The queue and the priority."""
    queue, _, priority = stored.partition(MARK)
    return queue, int(priority or 0)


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
