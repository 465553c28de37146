"""Instants, as microseconds since 1970, and the local days that they fall on."""

from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from importlib import resources
from zoneinfo import ZoneInfo

SECOND_US = 1_000_000
MINUTE_US = 60 * SECOND_US
DAY_US = 1440 * MINUTE_US
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
FIRST_DAY, LAST_DAY = ((day - EPOCH.date()).days for day in (date.min, date.max))

_MICROSECOND = timedelta(microseconds=1)
_CACHED = 1 << 16


def to_datetime(instant_us: int) -> datetime:
    return EPOCH + instant_us * _MICROSECOND


def from_datetime(moment: datetime) -> int:
    return (moment - EPOCH) // _MICROSECOND


@lru_cache(_CACHED)
def to_date(days: int) -> date:
    """From days since 1970."""
    if not FIRST_DAY <= days <= LAST_DAY:
        raise ValueError("falls on a day outside the years 1 to 9999")
    return EPOCH.date() + timedelta(days)


def days_since_epoch(day: date) -> int:
    return day.toordinal() + FIRST_DAY - 1


@cache
def zone(name: str) -> ZoneInfo:
    """From the tzdata package, not the host, so that every host of one installation ends its days alike."""
    tzdata = resources.files("tzdata")
    if name not in tzdata.joinpath("zones").read_text(encoding="utf-8").split():
        raise ValueError(f"{name!r} is not a time zone; use an IANA name such as Europe/Berlin or UTC")
    with tzdata.joinpath("zoneinfo", name).open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


class Calendar:
    """Tells which day an instant falls on in one time zone."""

    _FIRST_US = from_datetime(datetime(1, 1, 3, tzinfo=UTC))
    _LAST_US = from_datetime(datetime(9999, 12, 29, tzinfo=UTC))

    def __init__(self, timezone: str) -> None:
        self._zone = zone(timezone)
        self.steady_offset_us = lru_cache(_CACHED)(self._steady_offset_us)

    def day(self, instant_us: int) -> date:
        return to_date((instant_us + self.offset_us(instant_us)) // DAY_US)

    def offset_us(self, instant_us: int) -> int:
        moment = to_datetime(min(max(instant_us, self._FIRST_US), self._LAST_US))  # datetime overflows at its edges
        return (moment.astimezone(self._zone).utcoffset() or timedelta()) // _MICROSECOND

    def _steady_offset_us(self, utc_day: int) -> int | None:
        """None if the clocks change on that day."""
        offset_us = self.offset_us(utc_day * DAY_US)
        return offset_us if offset_us == self.offset_us((utc_day + 1) * DAY_US - 1) else None
