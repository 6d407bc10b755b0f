"""What a database says of its tables and functions, in one query. It is never cached, so it is never stale."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from nl2sql_assets.databases.backend import backend_for
from nl2sql_assets.databases.connections import datasource_url
from nl2sql_assets.databases.dialect import Dialect as PlanningDialect
from nl2sql_assets.databases.sqlite import facts as sqlite_facts
from nl2sql_assets.errors import ConnectionLost, SourceError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.sql.adapter import SqlAlchemyAdapter
from nl2sql_assets.sql.guard.dialects import Dialect
from nl2sql_assets.sql.guard.routines import Routines
from nl2sql_assets.sql.guard.tokens import fold
from nl2sql_assets.sql.guard.tree import ColumnType

_BATCH_ROWS = 10_000
_TABLE_FLAGS = (
    *("in_default_schema", "needs_no_schema", "any_case"),
    *("is_view", "is_derived", "is_child", "is_parent", "is_system"),
)
_EXACT_COLLATIONS = {"postgres": '"C"', "sqlite": "BINARY", "mysql": "utf8mb4_0900_bin"}


@dataclass(frozen=True)
class CatalogColumn:
    name: str
    column_type: ColumnType
    description: str | None
    # Whether the account may read it.
    is_granted: bool
    # Whether `SELECT *` leaves it out.
    is_invisible: bool
    # On PostgreSQL, without a domain's name or a size.
    base_type: str
    labels: tuple[str, ...] = ()
    # Whether it has an index that allows repeats, as MySQL gives each foreign key.
    refers: bool = False

    @property
    def type(self) -> str:
        return self.column_type.name

    @property
    def is_readable(self) -> bool:
        return self.is_granted and not self.is_invisible


@dataclass
class Reference:
    schema: str
    table: str
    columns: list[str] = field(default_factory=list)
    referenced_columns: list[str] = field(default_factory=list)


@dataclass(eq=False)
class CatalogTable:
    schema: str
    name: str
    description: str | None
    in_default_schema: bool
    needs_no_schema: bool
    # Whether the database ignores the case of its name.
    any_case: bool
    is_view: bool
    # A view of any kind, or a SQLite virtual table.
    is_derived: bool
    # It holds rows of another table: a partition, one that inherits, or the storage of a SQLite virtual table.
    is_child: bool
    is_parent: bool
    # An extension's, such as pg_stat_statements.
    is_system: bool
    # Whether PostgreSQL's row security filters it for this account, and whether it does so only for other accounts.
    has_policy: bool = False
    bypasses_policy: bool = False
    # An estimate.
    rows: float | None = None
    columns: list[CatalogColumn] = field(default_factory=list)
    primary_key: list[str] = field(default_factory=list)
    unique_keys: list[list[str]] = field(default_factory=list)
    references: dict[str, Reference] = field(default_factory=dict)

    def spellings(self) -> list[str]:
        """The names by which SQL finds it, the shortest first."""
        full = f"{self.schema}.{self.name}"
        return [self.name, full] if self.needs_no_schema else [full]


@dataclass
class Catalog:
    tables: list[CatalogTable]
    # Its URL's, and what a statement may leave to it.
    scheme: str
    dialect: PlanningDialect
    routines: Routines = field(default_factory=lambda: _routines([]))
    is_mariadb: bool = False
    # One under which no two texts are equal.
    exact_collation: str = ""
    is_unicode: bool = True


def read_catalog(
    datasource: Datasource,
    dialect: Dialect,
    names: Collection[str],
    *,
    functions: Collection[str] | None = None,
    default_schema: bool = False,
    with_keys: bool = False,
) -> Catalog:
    """The tables with these names (`table` or `schema.table`) in any letter case, and perhaps more."""
    parameters: dict[str, object] = {
        "schemas": _in_lower_case([name.rpartition(".")[0] for name in names]),
        "tables": _in_lower_case([*names, *(name.rpartition(".")[2] for name in names)]),
        "functions": ["", *(functions or ())],
        "default_schema": default_schema,
        "broken": [],
    }
    # Planning the query takes longer than running it, so it has only the parts that are needed.
    parts = {
        "FACTS": True,
        "FOREIGN_KEYS": with_keys,
        "ROUTINES": functions is not None,
        "POLICY_FACTS": datasource.settings.settings,
    }
    sql = "".join(
        resolve_name(f"nl2sql_assets.databases.{dialect.name}.facts:{name}")
        for name, is_wanted in parts.items()
        if is_wanted
    )
    try:
        facts = _facts(datasource, sql, parameters)
    except SourceError as error:
        if dialect.name != "sqlite" or isinstance(error, ConnectionLost):
            raise
        facts = _facts(datasource, sql, parameters | {"broken": _broken_in_sqlite(datasource)})
    facts.sort(key=lambda fact: (fact["fact"] != "table", fact.get("position", 0)))
    tables = [table for table in _tables(facts, dialect) if fold(table.schema) not in dialect.system_schemas]
    is_mariadb = any("MariaDB" in fact["version"] for fact in facts if fact["fact"] == "server")
    exact_collation = "utf8mb4_nopad_bin" if is_mariadb else _EXACT_COLLATIONS[dialect.name]
    is_unicode = all(fact.get("encoding", "UTF8") == "UTF8" for fact in facts)
    scheme = datasource_url(datasource).get_backend_name()
    return Catalog(
        tables, scheme, backend_for(scheme).dialect, _routines(facts), is_mariadb, exact_collation, is_unicode
    )


def _facts(datasource: Datasource, sql: str, parameters: Mapping[str, object]) -> list[dict[str, Any]]:
    return list(map(json.loads, _texts(datasource, sql, parameters)))


def _broken_in_sqlite(datasource: Datasource) -> list[str]:
    """Views over what is gone, and virtual tables of a module that is missing. One fails the whole query of facts."""
    broken = []
    for name in _texts(datasource, sqlite_facts.MAY_BE_BROKEN, {}):
        try:
            _texts(datasource, sqlite_facts.COLUMN_NAMES, {"table": name})
        except ConnectionLost:
            raise
        except SourceError:
            broken.append(name)
    return broken


def _texts(datasource: Datasource, sql: str, parameters: Mapping[str, object]) -> list[str]:
    batches = SqlAlchemyAdapter(datasource, is_of_catalog=True).execute_batches(sql, parameters, _BATCH_ROWS)
    return [text for batch in batches for text in batch.column(0).to_pylist()]


def _in_lower_case(names: list[str]) -> list[str]:
    # A database may lower ASCII letters only, or all.
    return sorted({"", *map(fold, names), *map(str.lower, names)})


def _tables(facts: list[dict[str, Any]], dialect: Dialect) -> list[CatalogTable]:
    tables: dict[tuple[str, str], CatalogTable] = {}
    for fact in facts:
        place = (fact.get("schema", ""), fact.get("table", ""))
        if fact["fact"] == "table":
            flags: dict[str, Any] = {flag: bool(fact[flag]) for flag in _TABLE_FLAGS}
            tables[place] = CatalogTable(*place, fact["description"] or None, rows=fact.get("rows"), **flags)
        elif fact["fact"] == "column" and place in tables:
            tables[place].columns.append(_column(fact, tables[place], dialect))
            tables[place].unique_keys += [[fact["name"]]] if fact.get("is_unique") else []
        elif fact["fact"] == "policy" and place in tables:
            tables[place].has_policy, tables[place].bypasses_policy = fact["has_policy"], fact["bypasses_policy"]
        elif fact["fact"] == "key" and place in tables:
            _add_key(tables[place], fact)
        elif fact["fact"] == "unique" and place in tables and fact["columns"]:
            tables[place].unique_keys.append(fact["columns"])
            tables[place].primary_key += fact["columns"] if fact["is_primary"] else []
    # MySQL is slow to list keys, and its columns tell this much.
    keyless = {place for place, table in tables.items() if not table.primary_key}
    for fact in facts:
        if fact.get("is_in_key") and (fact["schema"], fact["table"]) in keyless:
            tables[fact["schema"], fact["table"]].primary_key.append(fact["name"])
    return [tables[place] for place in sorted(tables)]


def _column(fact: dict[str, Any], table: CatalogTable, dialect: Dialect) -> CatalogColumn:
    base_type = fact.get("base_type", fact["type"])
    column_type = ColumnType(
        name=fact["type"],
        kind=dialect.kind_of(base_type),
        collation=fact.get("collation"),
        is_exact=bool(fact["is_exact"]) and "citext" not in base_type,
        is_stored=bool(fact.get("is_stored", not table.is_view)),
    )
    description = fact["description"] or None
    return CatalogColumn(
        fact["name"],
        column_type,
        description,
        bool(fact["is_granted"]),
        bool(fact["is_invisible"]),
        base_type,
        tuple(fact.get("labels", ())),
        bool(fact.get("refers")),
    )


def _add_key(table: CatalogTable, fact: dict[str, Any]) -> None:
    if fact["to_table"] is None:
        table.primary_key.append(fact["column"])
        return
    reference = table.references.setdefault(fact["key"], Reference(fact["to_schema"], fact["to_table"]))
    reference.columns.append(fact["column"])
    reference.referenced_columns.append(fact["to_column"])


def _routines(facts: list[dict[str, Any]]) -> Routines:
    functions = [fact for fact in facts if fact["fact"] == "function"]
    return Routines(
        created={fact["name"] for fact in functions if fact["is_created"]},
        taking_a_row={fact["name"] for fact in functions if fact["takes_a_row"]},
        taking_a_value={fact["name"] for fact in functions if fact["takes_a_value"]},
        operators=[(fact["name"], fact["function"]) for fact in facts if fact["fact"] == "operator"],
    )
