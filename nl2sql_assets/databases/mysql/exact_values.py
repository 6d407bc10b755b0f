"""Reading exactly the columns that the server sends with a loss.

It writes a FLOAT with six digits. Outside UTC, it writes a TIMESTAMP as local time with no offset, which is ambiguous
when the clocks go back. So the query is wrapped in one that selects these in another form.
"""

from collections.abc import Sequence

from pymysql.constants import FIELD_TYPE
from pymysql.protocol import FieldDescriptorPacket
from sqlglot.tokens import TokenType

from nl2sql_assets.databases.mysql.types import is_instant
from nl2sql_assets.databases.reader import Query

NO_LIMIT = 2**64 - 1
_LIMITS = {TokenType.LIMIT, TokenType.FETCH, TokenType.OFFSET}


def with_exact_values(
    sql: str, query: Query, fields: Sequence[FieldDescriptorPacket], is_mariadb: bool, is_utc: bool
) -> str:
    """The same rows in the same order, with each FLOAT as a DOUBLE, and each TIMESTAMP as text in UTC."""
    keywords = _outermost_keywords(query)
    # A limit makes the server store the inner rows first. MariaDB would otherwise drop their order, and
    # MySQL would go by way of local time.
    if not keywords & _LIMITS and (TokenType.ORDER_BY in keywords or not is_mariadb):
        sql += f"\nLIMIT {query.row_limit or NO_LIMIT}"
    if is_mariadb and len({field.name.lower() for field in fields}) == len(fields):
        # MariaDB renames the columns before it reads a UNION's ORDER BY, so keep the two apart.
        sql = f"SELECT * FROM ({sql}\n) AS nl2sql_named"
    names = [f"nl2sql_{index}" for index in range(len(fields))]
    selected = [_exact(name, field, is_utc) for name, field in zip(names, fields, strict=True)]
    return f"WITH nl2sql_rows ({', '.join(names)}) AS ({sql}\n) SELECT {', '.join(selected)} FROM nl2sql_rows"


def is_lossy(field: FieldDescriptorPacket, is_utc: bool) -> bool:
    return field.type_code == FIELD_TYPE.FLOAT or (is_instant(field) and not is_utc)


def _exact(column: str, field: FieldDescriptorPacket, is_utc: bool) -> str:
    if not is_lossy(field, is_utc):
        return column
    return _in_utc(column) if is_instant(field) else f"CAST({column} AS DOUBLE)"


def _in_utc(column: str) -> str:
    seconds = f"UNIX_TIMESTAMP({column})"
    in_utc = f"TIMESTAMP '1970-01-01 00:00:00' + INTERVAL {seconds} SECOND"
    # The zero date has no seconds.
    return f"IF({seconds} > 0, CAST({in_utc} AS CHAR), CAST({column} AS CHAR))"


def _outermost_keywords(query: Query) -> set[TokenType]:
    by_depth: dict[int, set[TokenType]] = {}
    depth = 0
    for token in query.statement.tokens:
        if token.token_type == TokenType.L_PAREN:
            depth += 1
        elif token.token_type == TokenType.R_PAREN:
            depth -= 1
        else:
            by_depth.setdefault(depth, set()).add(token.token_type)
    return by_depth[min(by_depth)]
