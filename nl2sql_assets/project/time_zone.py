"""The name of a time zone in the config."""

from functools import cache
from typing import Annotated
from zoneinfo import available_timezones

from pydantic import AfterValidator

from nl2sql_assets.errors import nearest


@cache
def _known_zones() -> set[str]:
    # `localtime` is this machine's zone, and would differ from one worker to the next.
    return available_timezones() - {"localtime"}


def check_time_zone(name: str) -> str:
    if name not in _known_zones():
        raise ValueError(f"must be an IANA time zone, such as Europe/Berlin. {nearest(name, _known_zones())}")
    return name


TimeZone = Annotated[str, AfterValidator(check_time_zone)]
