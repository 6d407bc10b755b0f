"""A database's column as a statement sees it: its type, and what the database can be asked about it."""

import re
from dataclasses import replace

import pyarrow as pa

from nl2sql_assets.columns.names import type_name
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.databases.backend import backend_for
from nl2sql_assets.databases.declared import declared_field
from nl2sql_assets.databases.dialect import Types
from nl2sql_assets.databases.sqlite.declarations import declared_decimal, declared_origin, stored_type
from nl2sql_assets.planner.numbers import MOST_PLACES
from nl2sql_assets.planner.tables import MOMENTS, Column
from nl2sql_assets.project.type_names import is_accepted
from nl2sql_assets.sources.sql.catalog import CatalogColumn

_LABEL = re.compile(r"'((?:[^']|'')*)'")
# MySQL groups by a text's first bytes only.
_SHORT_TEXT = re.compile(r"enum|(var)?char\((\d\d?|1\d\d|2[0-4]\d|25[0-5])\)")


def column_of(scheme: str, name: str, stored: CatalogColumn, *, is_unicode: bool = True) -> Column:
    if scheme == "sqlite":
        return _of_sqlite(name, stored)
    backend = backend_for(scheme)
    forms = (form for start, form in backend.text_forms.items() if re.match(start, stored.base_type, re.IGNORECASE))
    column = replace(_typed(name, stored, backend.types), as_text=next(forms, "{}"), is_unicode=is_unicode)
    return {"postgresql": _of_postgres, "mysql": _of_mysql}.get(scheme, _of_a_warehouse)(column, stored)


def _of_postgres(column: Column, stored: CatalogColumn) -> Column:
    if column.kind == "text" and not (stored.column_type.is_exact or stored.base_type == "anyenum"):
        return replace(column, kind="other", can_group=False)
    return column


def _of_mysql(column: Column, stored: CatalogColumn) -> Column:
    declared, collation = stored.type, stored.column_type.collation or ""
    if declared.startswith("tinyint(1)"):
        return replace(column, field=marked(column.field, Origin.BOOLEAN))
    if column.kind == "instant":
        # The server compares and groups these in the session's local time.
        return replace(column, is_loose=True, can_group=False)
    if column.kind != "text":
        return column
    if not collation.startswith(("utf8", "latin", "ascii")):
        return replace(column, kind="other", can_group=False)
    return replace(
        column,
        is_exact=stored.column_type.is_exact and not declared.startswith(("enum", "char")),
        is_unicode=collation.startswith("utf8mb4"),
        can_group=bool(_SHORT_TEXT.match(declared)),
    )


def _of_a_warehouse(column: Column, stored: CatalogColumn) -> Column:
    kind = column.field.type
    has_no_room = column.kind == "decimal" and getattr(kind, "scale", MOST_PLACES + 1) > MOST_PLACES
    is_exact = column.kind != "text" or stored.column_type.is_exact
    return replace(
        column,
        kind="other" if has_no_room else column.kind,
        enforced=type_name(kind) if is_accepted(type_name(kind)) else None,
        is_exact=is_exact,
        # Two collations may not meet.
        collation=None if is_exact else stored.name,
    )


def _of_sqlite(name: str, stored: CatalogColumn) -> Column:
    if decimal := declared_decimal(stored.type):
        return Column(
            pa.field(name, decimal), stored.name, "decimal", type_name(decimal), is_loose=True, can_group=True
        )
    usual = stored_type(stored.type)
    if usual is None or usual == pa.binary() or stored.type.upper() == "ANY":
        # A view's computed column is declared as nothing, or as BLOB.
        return Column(pa.field(name, pa.null()), stored.name)
    column = _typed(name, stored, (*backend_for("sqlite").types, ("", type_name(usual), "other")))
    origin = declared_origin(stored.type) if declared_origin(stored.type) == Origin.UUID else None
    return replace(
        column,
        field=marked(column.field.remove_metadata(), origin),
        enforced=type_name(column.field.type),
        is_loose=column.kind in MOMENTS,
        can_group=True,
        is_exact=stored.column_type.is_exact,
    )


def _typed(name: str, stored: CatalogColumn, types: Types) -> Column:
    field, kind = declared_field(name, stored.base_type, types, stored.type)
    # Else NaN or a zero date would turn the column into text, but only if its row were read.
    may_not_fit = pa.types.is_decimal(field.type) or kind in MOMENTS
    return Column(
        field,
        stored.name,
        kind,
        type_name(field.type) if may_not_fit else None,
        can_group=kind not in ("other", "float"),
        collation=stored.column_type.collation,
        labels=stored.labels
        or tuple(each.replace("''", "'") for each in _LABEL.findall(stored.type) if stored.type[:5].lower() == "enum("),
    )
