"""JSON Schemas of nl2sql.yaml and of a plan. `python -m nl2sql_assets.project.json_schema DIR` writes both."""

import json
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from nl2sql_assets.project.config import Config
from nl2sql_assets.project.ids import NAME_PATTERN, TOKEN_PATTERN
from nl2sql_assets.project.model import BlankIsEmpty
from nl2sql_assets.project.parameters import RESERVED
from nl2sql_assets.project.plan import Plan

Schema = dict[str, Any]
_STORE_SETTINGS = {
    "local": "nl2sql_assets.stores.local:LocalResultStore.config_model",
    "s3": "nl2sql_assets.stores.s3:S3ResultStore.config_model",
}
_REFERENCE = {"type": "string", "pattern": r"\$\{env:[^}]*\}"}
_PARAMETER_NAMES = {"pattern": "^[A-Za-z_][A-Za-z0-9_]*$", "not": {"const": RESERVED}}
_TYPE_NAME = r"^(int|float|text|bool|date|timestamp|timestamptz|decimal\( *[0-9]+ *, *[0-9]+ *\))$"


class _AsWritten(GenerateJsonSchema):
    """Describes what the loader accepts, which is more than the models' types say."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Schema:
        described = super().function_before_schema(schema)
        if schema["function"]["function"] is not BlankIsEmpty.func:
            return described
        if described.get("type") == "object":
            return {**described, "type": ["object", "null"]}
        return {"anyOf": [described, {"type": "null"}]}

    def str_schema(self, schema: core_schema.StringSchema) -> Schema:
        # `schema_version: 3` is read as text.
        return {**super().str_schema(schema), "type": ["string", "number"]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Schema:
        described = super().default_schema(schema)
        # Editors insert a default when they complete a key; an empty one is no help.
        if described.get("default") in (None, {}, []) or isinstance(described["default"], dict):
            described.pop("default", None)
        return described


class _WithReferences(_AsWritten):
    """In nl2sql.yaml, ${env:NAME} may also stand for a number or a choice."""

    def int_schema(self, schema: core_schema.IntSchema) -> Schema:
        return {"anyOf": [super().int_schema(schema), _REFERENCE]}

    def float_schema(self, schema: core_schema.FloatSchema) -> Schema:
        return {"anyOf": [super().float_schema(schema), _REFERENCE]}

    def literal_schema(self, schema: core_schema.LiteralSchema) -> Schema:
        return {"anyOf": [super().literal_schema(schema), _REFERENCE]}


def config_schema() -> Schema:
    schema = _generate(Config, _WithReferences, "nl2sql.yaml")
    schema["properties"]["tenants"]["propertyNames"] = {"pattern": rf"^(\*|{TOKEN_PATTERN})$"}
    schema["properties"]["datasources"]["propertyNames"] = {"pattern": f"^{TOKEN_PATTERN}$"}
    schema["$defs"]["TenantConfig"]["properties"]["parameters"]["propertyNames"] = _PARAMETER_NAMES
    schema["$defs"]["StoreConfig"]["allOf"] = [_store_rule(*store) for store in _STORE_SETTINGS.items()]
    return schema


def plan_schema() -> Schema:
    schema = _generate(Plan, _AsWritten, "nl2sql-assets plan")
    properties, models = schema["properties"], schema["$defs"]
    name = {"pattern": f"^{NAME_PATTERN}$"}
    properties["sub_queries"]["propertyNames"] = {**name, "not": {"pattern": "^(manifest$|result$|result_)"}}
    properties["combine"]["propertyNames"] = name
    properties["parameters"]["propertyNames"] = _PARAMETER_NAMES
    models["SubQuery"]["properties"]["types"]["additionalProperties"] = {"type": "string", "pattern": _TYPE_NAME}
    models["SubQuery"]["oneOf"] = _exactly_one("sql", "http")
    models["CombineNode"]["oneOf"] = _exactly_one("join", "union", "compare", "sql")
    models["Action"]["oneOf"] = _exactly_one(*models["Action"]["properties"])
    return schema


def schema_files() -> dict[str, str]:
    schemas = {"nl2sql.schema.json": config_schema(), "plan.schema.json": plan_schema()}
    return {name: json.dumps(schema, indent=2) + "\n" for name, schema in schemas.items()}


def _generate(model: type[BaseModel], generator: type[GenerateJsonSchema], title: str) -> Schema:
    return {"$schema": generator.schema_dialect, **model.model_json_schema(schema_generator=generator), "title": title}


def _exactly_one(*keys: str) -> list[Schema]:
    # Engines that emit plans often write null for the keys that they do not use.
    return [{"required": [key], "properties": {key: {"not": {"type": "null"}}}} for key in keys]


def _store_rule(name: str, settings: str) -> Schema:
    then = resolve_name(settings).model_json_schema(schema_generator=_WithReferences)
    then["properties"]["type"] = {"const": name}
    return {
        "if": {"properties": {"type": {"const": name}}, "required": [] if name == "local" else ["type"]},
        "then": then,
    }


if __name__ == "__main__":
    for file_name, text in schema_files().items():
        Path(sys.argv[1], file_name).write_text(text, encoding="utf-8")
