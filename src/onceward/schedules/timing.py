"""When a schedule's ticks fall."""

from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from time import time
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import Struct

from onceward.errors import ConfigurationError, unknown_name
from onceward.message.timing import MAX_DELAY
from onceward.retrying import Duration, seconds

_SHORTEST = 0.01
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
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
    return int(unix_time * 1000)


def check_timing(cron: object, every: Duration | None, tz: object) -> Timing:
    if (cron is None) == (every is None):
        raise ConfigurationError('A schedule takes one of cron= and every=, such as cron="@daily".')
    if every is None:
        return Timing(_check_cron(cron), _check_zone("UTC" if tz is None else tz))
    if tz is not None:
        raise ConfigurationError("every= counts seconds in any zone. Drop tz=, or use cron=.")
    if not _SHORTEST <= (interval := seconds(every, "every")) <= MAX_DELAY:
        raise ConfigurationError(f"every must be from 0.01 s to ten years; got {every!r}.")
    return Timing(every=round(interval * 1000))


def _check_cron(cron: object) -> str:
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
        _next_match(text, "UTC", int(time()) // 86400 * 86400)
    except ConfigurationError:
        raise
    except Exception as error:  # A few odd texts, such as "5#1/2", get past its own checks.
        cause = error if isinstance(error, CronSimError) else "A mistake"
        raise ConfigurationError(f"{cause} in the cron text {cron!r}. {_EXAMPLE}.") from None
    return text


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
    for match in CronSim(_NICKNAMES.get(cron, cron), datetime.fromtimestamp(after, _zone(tz))):
        # In the hour that repeats, cronsim offers a fixed time again that has passed already.
        if match.timestamp() > after:
            return int(match.timestamp())
    raise ConfigurationError(f"The cron text {cron!r} never fires. Check its day and month.")
