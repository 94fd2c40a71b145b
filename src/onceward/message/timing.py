"""When a message falls due."""

from datetime import datetime
from time import time

from onceward.errors import InvalidMessage
from onceward.retrying import Duration, seconds

MAX_DELAY = 3653 * 86400.0
# A `due` below this is a delay in seconds, and any other is a time in seconds since 1970.
# Statements tell them apart in the same way. The database's clock decides both.
FIRST_TIME = 1e9
# How many seconds a test has advanced its `testing.Clock` beyond the database's.
ahead = 0.0


def check_due(delay: Duration | None, at: object) -> float | None:
    """None for a message that need not wait."""
    if at is None:
        return None if delay is None else check_delay(delay, "delay") or None
    if delay is not None:
        raise InvalidMessage("A message takes delay= or at=, not both. Drop one.")
    if not isinstance(at, datetime):
        raise InvalidMessage(
            f"at= takes a datetime, not {type(at).__name__}. For a duration, use delay=."
        )
    if at.utcoffset() is None:
        raise InvalidMessage(
            "at= needs a datetime with a time zone, such as datetime.now(UTC): a naive one "
            "could mean any."
        )
    if (due := at.timestamp() - ahead) > time() + MAX_DELAY:
        raise InvalidMessage("at= is at most ten years ahead. Pass an earlier time.")
    return max(due, FIRST_TIME)


def check_delay(delay: Duration, option: str) -> float:
    if isinstance(delay, datetime) or (wait := seconds(delay, option)) > MAX_DELAY:
        raise InvalidMessage(
            f"{option}= is a duration of at most ten years. For a point in time, use at=."
        )
    return wait
