"""The type names that a sub-query's `types:` accepts."""

import re

from nl2sql_assets.errors import nearest

MAX_DIGITS = 38
_NAMES = ("int", "float", "text", "bool", "date", "timestamp", "timestamptz")


def is_accepted(name: str) -> bool:
    return name in _NAMES or name.startswith("decimal(")


def canonical_type_name(written: str) -> str:
    name = "".join(written.lower().split())
    if decimal := re.fullmatch(r"decimal\((\d+),(\d+)\)", name):
        precision, scale = map(int, decimal.groups())
        if not 0 < precision <= MAX_DIGITS or scale > precision:
            raise ValueError(f"decimal(p,s) needs 1 to {MAX_DIGITS} digits in p, and s no greater than p.")
        return f"decimal({precision},{scale})"
    if name.startswith("decimal"):
        raise ValueError('write a decimal with both numbers and in quotes, such as "decimal(12,2)".')
    if name not in _NAMES:
        raise ValueError(f"there is no type '{written}'. {nearest(name, (*_NAMES, 'decimal(p,s)'))}")
    return name
