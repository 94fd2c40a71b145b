"""When a schedule's ticks fall."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from time import time
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import Struct

from onceward.errors import ConfigurationError, unknown_name
from onceward.message import timing
from onceward.message.timing import MAX_DELAY
from onceward.retrying import Duration, seconds

_SHORTEST = 0.01
_YEARS_SEARCHED = 50
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# Each field, and how many values it has.
_FIELDS = (("minute", 60), ("hour", 24), ("day", 31), ("month", 12), ("weekday", 7))
_EXAMPLE = 'Write minute, hour, day, month and weekday, as in "30 3 * * mon-fri"'


class Timing(Struct, frozen=True, omit_defaults=True):
    """Cron text in a zone, or else an interval in milliseconds."""

    cron: str = ""
    tz: str = "UTC"
    every: int = 0

    def after(self, moment: int, since: int) -> int:
        """The first tick after `moment`. An interval is counted from `since`."""
        if self.every:
            return moment + self.every - (moment - since) % self.every
        return _next_match(self.cron, self.tz, moment // 1000) * 1000

    def latest(self, tick: int, now: int, since: int) -> int:
        """The last tick up to `now`, given an earlier one. It bisects, since an outage is long."""
        end = now
        while (tick_after := self.after(tick, since)) <= now:
            middle = (tick_after + end) // 2
            found = self.after(middle, since)
            tick, end = (found, end) if found <= now else (tick_after, middle)
        return tick

    def local(self, moment: int) -> datetime:
        return as_datetime(moment).astimezone(_zone(self.tz))


def as_datetime(moment: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=moment)


def milliseconds(unix_time: float) -> int:
    """Of a reading of the database's clock, plus what a test has advanced its own by."""
    return int((unix_time + timing.ahead) * 1000)


def check_timing(cron: object, every: Duration | None, tz: object) -> Timing:
    if (cron is None) == (every is None):
        raise ConfigurationError('A schedule takes one of cron= and every=, such as cron="@daily".')
    if every is None:
        zone = _check_zone("UTC" if tz is None else tz)
        return Timing(_check_cron(cron, zone), zone)
    if tz is not None:
        raise ConfigurationError("every= counts seconds in any zone. Drop tz=, or use cron=.")
    if not _SHORTEST <= (interval := seconds(every, "every")) <= MAX_DELAY:
        raise ConfigurationError(f"every must be from 0.01 s to ten years; got {every!r}.")
    return Timing(every=round(interval * 1000))


def _check_cron(cron: object, tz: str) -> str:
    if not isinstance(cron, str) or len(cron) > 1000:
        raise ConfigurationError(f"cron= is text of up to 1,000 characters. {_EXAMPLE}.")
    text = " ".join(cron.lower().split())
    if text.startswith("@"):
        if text not in _NICKNAMES:
            raise ConfigurationError(unknown_name("cron nickname", text, _NICKNAMES))
    elif (count := len(text.split())) != 5:
        # Crons disagree on what a sixth field is, and cronsim's would repeat when clocks go back.
        raise ConfigurationError(
            f"Cron text has five fields, and {cron!r} has {count}. {_EXAMPLE}, or use every=."
        )
    try:
        _next_match(text, tz, int(time()) // 86400 * 86400)
    except ConfigurationError:
        raise
    except Exception as error:  # A few odd texts, such as "5#1/2", get past its own checks.
        cause = error if isinstance(error, CronSimError) else "A mistake"
        raise ConfigurationError(f"{cause} in the cron text {cron!r}. {_EXAMPLE}.") from None
    _check_steps(text)
    return text


def _check_steps(text: str) -> None:
    """A step starts again with each hour, day and so on: `*/90` would fire every 60 minutes."""
    for written, (field, size) in zip(text.split(), _FIELDS, strict=False):
        if any(int(step) > size for step in re.findall(r"/(\d+)", written)):
            raise ConfigurationError(
                f"A step in the {field} field is at most {size}, since it starts again each time "
                f"round; got {text!r}. For a longer interval, use every=."
            )


def _check_zone(tz: object) -> str:
    name = "UTC" if tz is UTC else tz.key if isinstance(tz, ZoneInfo) else tz
    if not isinstance(name, str) or name == "localtime":  # Workers' own zones may differ.
        raise ConfigurationError(f'tz= names a time zone, such as "Europe/Paris"; got {tz!r}.')
    _zone(name)
    return str.__str__(name)


def _zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        from difflib import get_close_matches

        [guess] = get_close_matches(name, available_timezones(), 1) or ["Europe/Paris"]
        raise ConfigurationError(
            f"There is no time zone {name!r}. Use an IANA name, such as {guess!r}, or if it is a "
            "new one, upgrade tzdata."
        ) from None


@lru_cache(1024)  # Many schedules share their text, and so fall due together.
def _next_match(cron: str, tz: str, after: int) -> int:
    text, start = _NICKNAMES.get(cron, cron), datetime.fromtimestamp(after, _zone(tz))
    # Sunday is both 0 and 7, and cronsim takes its name for 0 even at the end of a range.
    text = re.sub(r"(?<!sun)(?<!0)-sun", "-7", text)
    is_fixed = not any(field.startswith("*") for field in text.split()[:2])
    for match in _fixed_times(text, start) if is_fixed else _wall_times(text, start):
        if match > after:  # In the hour that repeats, cronsim offers a time that has passed.
            return int(match)
    raise ConfigurationError(f"The cron text {cron!r} never fires. Check its day and month.")


def _fixed_times(text: str, start: datetime) -> Iterator[float]:
    """cronsim moves a time that does not exist to the end of its gap, and repeats none."""
    return (match.timestamp() for match in CronSim(text, start))


def _wall_times(text: str, start: datetime) -> Iterator[float]:
    """Each moment at which the clock matches. cronsim misses some at a half-hour shift."""
    repeating = timedelta(seconds=start.replace(fold=1).timestamp() - start.timestamp())
    again: list[float] = []
    for match in CronSim(text, start.replace(tzinfo=None) - repeating):
        first, second = (match.replace(tzinfo=start.tzinfo, fold=n).timestamp() for n in (0, 1))
        while again and again[0] < first:
            yield again.pop(0)
        if first < second:
            again.append(second)
        if first <= second:  # Otherwise it is in a gap.
            yield first
        elif match.year > start.year + _YEARS_SEARCHED:
            return
