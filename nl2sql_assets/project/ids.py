"""The rules for ids and names. They end up in keys and URLs, so they are checked on write as on read."""

import re
from collections.abc import Iterable

from nl2sql_assets.errors import ConfigError, PlanError

TOKEN_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}"
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_]{0,127}"
VERSION_PATTERN = r"(?=[^/]{1,128}(?:/|$))[A-Za-z0-9][A-Za-z0-9_-]*(?:\.[A-Za-z0-9_-]+)*"


def is_token(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(TOKEN_PATTERN, value) is not None


def check_token(value: str, what: str) -> str:
    if not is_token(value):
        raise _invalid(value, what, "'_' and '-'")
    return value


def check_name(value: str, what: str) -> str:
    if not re.fullmatch(NAME_PATTERN, value):
        raise _invalid(value, what, "and '_'")
    return value


def check_version(value: str) -> str:
    if not re.fullmatch(VERSION_PATTERN, value):
        raise _invalid(value, "schema_version", "'_', '-' and inner dots")
    return value


def case_clash(names: Iterable[str]) -> tuple[str, str] | None:
    """The first two names that are one name to a file system that ignores case."""
    seen: dict[str, str] = {}
    for name in names:
        if name.lower() in seen:
            return seen[name.lower()], name
        seen[name.lower()] = name
    return None


def _invalid(value: object, what: str, punctuation: str) -> ConfigError:
    return PlanError(
        f"{value!r:.140} is not a valid {what}. "
        f"Use 1 to 128 ASCII letters, digits, {punctuation}, starting with a letter or digit."
    )
