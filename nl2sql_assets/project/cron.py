"""Checking a cron schedule without importing the orchestrator."""

from datetime import datetime
from typing import Annotated

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator

_SHORTHANDS = ("@hourly", "@daily", "@weekly", "@monthly")


def _check_cron(schedule: str) -> str:
    if schedule in _SHORTHANDS:
        return schedule
    remedy = 'Write five fields (minute, hour, day, month, weekday), such as "0 3 * * *".'
    if len(schedule.split()) != 5:
        raise ValueError(f"not a cron schedule. {remedy}")
    try:
        CronSim(schedule, datetime.min)
    except CronSimError as error:
        raise ValueError(f"not a cron schedule ({error}). {remedy}") from None
    return " ".join(schedule.split())


Cron = Annotated[str, AfterValidator(_check_cron)]
