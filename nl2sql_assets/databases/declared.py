"""A column's stored type, from the name that its database has for its type."""

import re

import pyarrow as pa

from nl2sql_assets.columns.names import parse_type
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.databases.dialect import Kind, Types
from nl2sql_assets.project.type_names import MAX_DIGITS


def declared_field(name: str, declared: str, types: Types, sized: str = "") -> tuple[pa.Field, Kind]:
    """A type that is not listed is text. `sized` is its name with a decimal's digits, where `declared` lacks them."""
    stored, kind = next((each[1:] for each in types if re.match(each[0], declared, re.IGNORECASE)), ("text", "other"))
    arrow_type = parse_type(stored)
    size = re.search(r"\((\d+), ?(\d+)\)", declared + sized) if kind == "decimal" else None
    if size and int(size[2]) <= int(size[1]) <= MAX_DIGITS:
        arrow_type = pa.decimal128(int(size[1]), int(size[2]))
    is_padded = re.match(r"char(acter)?(\(|$)", declared)
    origin = Origin.UUID if declared.lower() == "uuid" else Origin.PADDED if is_padded else None
    return marked(pa.field(name, arrow_type), origin), kind
