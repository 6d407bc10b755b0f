"""What the guard accepts of each database's SQL. Whatever is not listed is refused."""

import re
from dataclasses import dataclass
from typing import Literal

from nl2sql_assets.sql.guard import functions

Phrases = tuple[str, ...]
Kind = Literal["integer", "number", "text", "enum", "uuid", "boolean", "date", "timestamp", "instant"]


def _phrases(*groups: str) -> Phrases:
    """Longest first, so that IS NOT NULL is tried before IS NOT."""
    found = [phrase.strip() for group in groups for phrase in group.split(",")]
    return tuple(sorted(found, key=len, reverse=True))


@dataclass(frozen=True)
class Dialect:
    name: Literal["postgres", "mysql", "sqlite"]
    quote: str
    prefix_operators: Phrases
    infix_operators: Phrases
    postfix_operators: Phrases
    # Values that are written as a bare word.
    constants: Phrases
    types: Phrases
    functions: frozenset[str]
    # Those that may stand in FROM. None is all. To SQLite, any other name with brackets there is a table.
    table_functions: Phrases | None
    system_schemas: Phrases
    # For each kind of column, a pattern that matches its types' names from their start.
    kinds: tuple[tuple[Kind, str], ...]
    # Ends a sub-select so that the database moves no condition into it, and finishes it first.
    fence: str

    def kind_of(self, type_name: str) -> Kind | None:
        return next((kind for kind, pattern in self.kinds if re.match(pattern, type_name, re.IGNORECASE)), None)

    def quoted(self, name: str) -> str:
        return self.quote + name.replace(self.quote, self.quote * 2) + self.quote


_PREFIX = "NOT, +, -, ~"
_INFIX = (
    "AND, OR, BETWEEN, NOT BETWEEN, LIKE, NOT LIKE, ESCAPE, =, <>, !=, <, <=, >, >=, +, -, *, /, %, ||, &, |, <<, >>"
)
_POSTFIX = "IS NULL, IS NOT NULL, IS TRUE, IS NOT TRUE, IS FALSE, IS NOT FALSE"
_CONSTANTS = "NULL, TRUE, FALSE, CURRENT_DATE, CURRENT_TIME, CURRENT_TIMESTAMP"

TIME_UNITS = _phrases(
    "YEAR, QUARTER, MONTH, WEEK, DAY, HOUR, MINUTE, SECOND, MICROSECOND, YEAR_MONTH, DAY_HOUR, DAY_MINUTE",
    "DAY_SECOND, HOUR_MINUTE, HOUR_SECOND, MINUTE_SECOND",
)
POSTGRES_INTERVAL_FIELDS = _phrases("YEAR, MONTH, DAY, HOUR, MINUTE, SECOND")

POSTGRES = Dialect(
    name="postgres",
    quote='"',
    prefix_operators=_phrases(_PREFIX),
    infix_operators=_phrases(
        _INFIX,
        "ILIKE, NOT ILIKE, SIMILAR TO, NOT SIMILAR TO, IS DISTINCT FROM, IS NOT DISTINCT FROM, AT TIME ZONE",
        "BETWEEN SYMMETRIC, NOT BETWEEN SYMMETRIC, OVERLAPS",
        "^, #, ~, ~*, !~, !~*, ~~, ~~*, !~~, !~~*, ^@, ->, ->>, #>, #>>, #-, @>, <@, &&, ?, ?|, ?&, @?, @@, -|-",
    ),
    postfix_operators=_phrases(_POSTFIX, "IS UNKNOWN, IS NOT UNKNOWN, ISNULL, NOTNULL"),
    constants=_phrases(_CONSTANTS, "LOCALTIME, LOCALTIMESTAMP"),
    # No reg* type and no table's row type: a cast to one looks in the catalog.
    types=_phrases(
        "SMALLINT, INT, INTEGER, BIGINT, INT2, INT4, INT8, NUMERIC, DECIMAL, REAL, FLOAT, FLOAT4, FLOAT8, MONEY",
        "DOUBLE PRECISION, BOOL, BOOLEAN, TEXT, CHAR, CHARACTER, CHARACTER VARYING, VARCHAR, BPCHAR, BYTEA, BIT",
        "DATE, TIME, TIMETZ, TIMESTAMP, TIMESTAMPTZ, INTERVAL, UUID, JSON, JSONB, JSONPATH, INET, CIDR, TSQUERY",
        "TSVECTOR, DATERANGE, INT4RANGE, INT8RANGE, NUMRANGE, TSRANGE, TSTZRANGE, DEC, NAME, VARBIT",
        "CHAR VARYING, BIT VARYING",
    ),
    functions=functions.POSTGRES,
    table_functions=None,
    system_schemas=_phrases("information_schema, pg_catalog, pg_toast"),
    kinds=(
        ("integer", "(smallint|integer|bigint)$"),
        ("number", "(numeric|real|double precision)$"),
        ("text", r"(text|character|character varying|(.*\.)?citext)$"),
        ("enum", "anyenum$"),
        ("uuid", "uuid$"),
        ("boolean", "boolean$"),
        ("date", "date$"),
        ("timestamp", "timestamp without time zone$"),
        ("instant", "timestamp with time zone$"),
    ),
    fence="OFFSET 0",
)

MYSQL = Dialect(
    name="mysql",
    quote="`",
    prefix_operators=_phrases(_PREFIX, "!, BINARY"),
    infix_operators=_phrases(
        _INFIX, "XOR, DIV, MOD, REGEXP, NOT REGEXP, RLIKE, NOT RLIKE, SOUNDS LIKE, MEMBER OF, <=>, &&, ^, ->, ->>"
    ),
    postfix_operators=_phrases(_POSTFIX, "IS UNKNOWN, IS NOT UNKNOWN"),
    constants=_phrases(_CONSTANTS, "LOCALTIME, LOCALTIMESTAMP, UTC_DATE, UTC_TIME, UTC_TIMESTAMP"),
    types=_phrases(
        "SIGNED, SIGNED INT, SIGNED INTEGER, UNSIGNED, UNSIGNED INT, UNSIGNED INTEGER, INT, INTEGER, DECIMAL",
        "DOUBLE, FLOAT, REAL, CHAR, NCHAR, VARCHAR, BINARY, DATE, DATETIME, TIME, YEAR, JSON, BIGINT, BOOLEAN, TEXT",
    ),
    functions=functions.MYSQL,
    table_functions=("json_table",),
    system_schemas=_phrases("information_schema, mysql, performance_schema, sys"),
    kinds=(
        ("integer", r"((tiny|small|medium|big)?int|bit)\b"),
        ("number", r"(decimal|float|double)\b"),
        ("text", r"((var)?char|(tiny|medium|long)?text|enum|set)\b"),
        ("uuid", "uuid$"),
        ("date", "date$"),
        ("timestamp", r"datetime\b"),
        ("instant", r"timestamp\b"),
    ),
    # MariaDB ignores NO_MERGE for this purpose.
    fence="LIMIT 18446744073709551615",
)

SQLITE = Dialect(
    name="sqlite",
    # A name in double quotes that matches no column would be taken for text.
    quote="`",
    prefix_operators=_phrases(_PREFIX),
    infix_operators=_phrases(_INFIX, "IS, IS NOT, IS DISTINCT FROM, IS NOT DISTINCT FROM, GLOB, NOT GLOB, ==, ->, ->>"),
    postfix_operators=_phrases(_POSTFIX, "ISNULL, NOTNULL, NOT NULL"),
    constants=_phrases(_CONSTANTS),
    types=_phrases(
        "INT, INTEGER, SMALLINT, BIGINT, REAL, FLOAT, DOUBLE, DOUBLE PRECISION, NUMERIC, DECIMAL, BOOLEAN, TEXT",
        "CHAR, VARCHAR, BLOB, DATE, DATETIME, TIMESTAMP, STRING",
    ),
    functions=functions.SQLITE,
    table_functions=("json_each", "json_tree"),
    system_schemas=("temp",),
    # By affinity. A column of any kind can hold values of any other.
    kinds=(("integer", ".*INT"), ("text", ".*(CHAR|CLOB|TEXT)"), ("number", "(?!.*BLOB|ANY$).")),
    fence="LIMIT -1 OFFSET 0",
)

# By SQLAlchemy's name for the back end.
DIALECTS = {"postgresql": POSTGRES, "mysql": MYSQL, "sqlite": SQLITE}
