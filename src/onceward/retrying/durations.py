"""Durations, as every option takes them."""

from datetime import timedelta
from math import inf

from onceward.errors import ConfigurationError

Duration = float | timedelta


def seconds(value: Duration, name: str) -> float:
    """Return `value` in seconds. `name` is the option to blame if it is not a duration."""
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float) or not 0 <= number < inf:
        raise ConfigurationError(
            f"{name} must be a number of seconds or a timedelta, finite and not negative; "
            f"got {value!r}."
        )
    return float(number)


def positive_seconds(value: Duration, name: str) -> float:
    if not (number := seconds(value, name)):
        raise ConfigurationError(f"{name} must be above 0; got {value!r}.")
    return number
