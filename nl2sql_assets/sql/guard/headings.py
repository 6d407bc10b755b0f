"""MySQL and SQLite name a computed column after its text. Our text is spelled differently, so it gets an alias.

Each function takes the author's text and the item's parts without brackets. It returns None where no alias is needed.
"""

import re

from nl2sql_assets.sql.guard.dialects import MYSQL
from nl2sql_assets.sql.guard.tree import Column, Parameter, Part

_MYSQL_INNER_CHARACTERS = 64
_MYSQL_BYTES = 255
_MYSQL_CLOCKS = set(MYSQL.constants) - {"NULL", "TRUE", "FALSE"}


def sqlite_heading(text: str, bare: list[Part], is_inner: bool) -> str | None:
    if is_inner and len(bare) == 3 and bare[1] == "COLLATE":
        bare = bare[:1]
    if len(bare) == 1 and isinstance(bare[0], Column | Parameter):
        return None
    return text.rstrip(" \t\r\n\f")


def mysql_heading(text: str, bare: list[Part], is_inner: bool) -> str | None:
    unsigned = [part for part in bare if part != "+"]
    if len(unsigned) == 1 and str(unsigned[0]).upper() not in _MYSQL_CLOCKS:
        return None
    # In an inner query the server makes a name up for so long a text, and would refuse it as an alias.
    if is_inner and len(text) > _MYSQL_INNER_CHARACTERS:
        return None
    # A name cannot hold a character past U+FFFF.
    text = re.sub("[\U00010000-\U0010ffff]", "?", text)
    return text.encode()[:_MYSQL_BYTES].decode(errors="ignore")
