"""The session's time zone. The server takes no offsets, so zoned parameters are moved into it."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from zoneinfo import ZoneInfo

from nl2sql_assets.databases.backend import url_option
from nl2sql_assets.databases.reader import Query, local_time
from nl2sql_assets.errors import ConfigError, QueryError

_SET_ZONE = re.compile(r"""\btime_zone\s*:?=\s*['"]?([\w/:+-]+)""", re.IGNORECASE)
# All that a TIMESTAMP can hold, on either server.
_TIMESTAMP_WEEKS = range(0, 2**32, 7 * 86400)


@dataclass(frozen=True)
class SessionZone:
    # As the server is told.
    name: str
    rules: tzinfo

    @property
    def is_utc(self) -> bool:
        return self.name == "+00:00"

    def repeats(self, instant: datetime) -> bool:
        """Whether a clock in this zone shows the instant's time twice."""
        local = local_time(instant, self.rules)
        return self.rules.utcoffset(local.replace(fold=0)) != self.rules.utcoffset(local.replace(fold=1))

    def before_repeat(self, instant: datetime) -> datetime:
        """For an instant whose time the clock shows twice: the start of the last minute before all such times."""
        first = local_time(instant, self.rules).replace(tzinfo=self.rules, fold=0, second=0, microsecond=0)
        earlier = first.astimezone(UTC)
        while self.repeats(earlier):
            earlier -= timedelta(minutes=1)
        return earlier

    def parameter(self, instant: datetime) -> datetime:
        """A zoned parameter, as the server must be given it."""
        if self.repeats(instant):
            raise QueryError(
                f"A zoned parameter falls in an hour that {self.name} repeats, and MySQL compares local times. "
                "Pass seconds since 1970, and compare them with UNIX_TIMESTAMP(column)."
            )
        return local_time(instant, self.rules)


def session_zone(query: Query) -> SessionZone:
    set_at_login = _SET_ZONE.findall(url_option(query.url, "init_command") or "")
    name = query.datasource.time_zone or url_option(query.url, "timezone") or (set_at_login or ["UTC"])[-1]
    try:
        return _zone_named(name)
    except (ValueError, LookupError, OSError):
        raise ConfigError(
            f"The URL of datasource '{query.datasource.name}' sets the time zone '{name}', which is not known. "
            "Use an IANA name, such as Europe/Berlin, or an offset, such as %2B02:00."
        ) from None


@cache
def _zone_named(name: str) -> SessionZone:
    if name == "UTC":
        return SessionZone("+00:00", UTC)
    if name.startswith(("+", "-")):
        hours, minutes = name[1:].split(":")
        offset = f"{name[0]}{hours:0>2}:{minutes}"
        return SessionZone(offset, datetime.strptime(offset, "%z").tzinfo or UTC)
    rules = ZoneInfo(name)
    offsets = {datetime.fromtimestamp(second, rules).utcoffset() for second in _TIMESTAMP_WEEKS}
    if len(offsets) > 1:
        return SessionZone(name, rules)
    # A zone that keeps one offset needs no zone tables on the server.
    minutes_east = (offsets.pop() or timedelta()) // timedelta(minutes=1)
    sign = "-" if minutes_east < 0 else "+"
    whole_hours, rest = divmod(abs(minutes_east), 60)
    return SessionZone(f"{sign}{whole_hours:02}:{rest:02}", rules)
