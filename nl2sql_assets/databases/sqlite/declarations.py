"""The declared types of a query's columns. The sqlite3 module hides them, but a view's can be looked up unrun."""

import re
import sqlite3

import pyarrow as pa

from nl2sql_assets.columns.origins import Origin
from nl2sql_assets.project.type_names import MAX_DIGITS

# What a column's values would be stored as, by the first word that its declaration holds.
_STORED_TYPES = (
    ("INT|BOOL", pa.int64()),
    ("CHAR|CLOB|TEXT|DATE|TIME|JSON|UUID|STRING", pa.string()),
    ("BLOB", pa.binary()),
    (".", pa.float64()),
)
_ORIGINS = {
    **dict.fromkeys(("BOOL", "BOOLEAN"), Origin.BOOLEAN),
    **dict.fromkeys(("UUID", "GUID"), Origin.UUID),
    **dict.fromkeys(("DATETIME", "TIMESTAMP"), Origin.TIMESTAMP_TEXT),
}


def declarations(driver: sqlite3.Connection, sql: str) -> list[tuple[str, str]]:
    """Each column's name and declared type. Empty for SQL that cannot be a view."""
    try:
        driver.execute(f"CREATE TEMP VIEW nl2sql_declared AS {sql}")
        try:
            columns = driver.execute("PRAGMA temp.table_info(nl2sql_declared)").fetchall()
        finally:
            driver.execute("DROP VIEW temp.nl2sql_declared")
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_INTERRUPT):
            raise
        return []
    found = []
    seen = set()
    for _, name, declaration, *_ in columns:
        # A view numbers its repeated names, as id:1.
        unnumbered = re.sub(r":\d+$", "", name)
        if unnumbered.lower() in seen:
            name = unnumbered
        seen.add(name.lower())
        found.append((name, declaration))
    return found


def stored_type(declaration: str) -> pa.DataType | None:
    return next((kind for words, kind in _STORED_TYPES if re.search(words, declaration, re.IGNORECASE)), None)


def declared_decimal(declaration: str) -> pa.DataType | None:
    if numbers := re.fullmatch(r"(?:DECIMAL|NUMERIC)\s*\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)", declaration, re.IGNORECASE):
        precision, scale = int(numbers[1]), int(numbers[2] or 0)
        if 0 < precision <= MAX_DIGITS and scale <= precision:
            return pa.decimal128(precision, scale)
    return None


def declared_origin(declaration: str) -> Origin | None:
    # SQLite pads no CHAR(n), so trailing spaces there are the value's own.
    return _ORIGINS.get(declaration.upper())
