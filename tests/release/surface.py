"""What a program can see of the product: its Python names, commands, routes, keys and answers.

Each release's JSON file is what these functions gave on that release. Never record it again from a later one.
"""

import inspect
import json
from pkgutil import resolve_name

import click
from click.testing import CliRunner

import nl2sql_assets
from nl2sql_assets.cli.main import cli
from nl2sql_assets.project.json_schema import config_schema, plan_schema

DOCUMENTED_PATHS = [
    "nl2sql_assets.stores.protocol:UnfinishedWrite",
    "nl2sql_assets.project.json_schema:plan_schema",
    "nl2sql_assets.project.json_schema:config_schema",
    # Named by stored Dagster runs and by messages to Celery workers.
    "nl2sql_assets.orchestration.launcher:rebuilt_job",
]


def python_names():
    paths = [*(f"nl2sql_assets:{name}" for name in nl2sql_assets.__all__), *DOCUMENTED_PATHS]
    return {path: _describe(resolve_name(path)) for path in paths}


def command_options(command=cli):
    options = {flag: parameter.required for parameter in command.params for flag in parameter.opts}
    commands = command.commands if isinstance(command, click.Group) else {}
    return options | {name: command_options(each) for name, each in commands.items()}


def file_keys():
    schemas = {"config": config_schema(), "plan": plan_schema()}
    return {file: dict.fromkeys(sorted(_keys(schema, schema, "")), True) for file, schema in schemas.items()}


def command_output(project, command):
    done = CliRunner().invoke(cli, ["--project", str(project), *command.split()], catch_exceptions=False)
    return _parsed(done.stdout)


def route_answer(client, route):
    answer = client.get(route)
    headers = {name: answer.headers[name] for name in ("Content-Type", "Content-Disposition", "Cache-Control")}
    return {"status": answer.status, "headers": headers, "body": _parsed(answer.text)}


def route_parameters(client):
    return {
        path: {
            parameter["name"]: parameter.get("required", False) for parameter in methods["get"].get("parameters", [])
        }
        for path, methods in client.get("/openapi.json").json()["paths"].items()
        if "get" in methods
    }


def _parsed(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def _describe(value):
    if not inspect.isclass(value):
        return _arguments(value) if callable(value) else {}
    ours = [base for base in value.__mro__ if base.__module__.startswith("nl2sql_assets")]
    names = {name for base in ours for name in vars(base) if not name.startswith(("_", "model_"))}
    members = {name: _describe(getattr(value, name)) for name in sorted(names)}
    fields = dict.fromkeys(getattr(value, "model_fields", ()), True)
    bases = {base.__name__: True for base in value.__mro__ if issubclass(base, Exception)}
    return {"members": members, "fields": fields, "bases": bases}


def _arguments(function):
    described = {}
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "by name" if parameter.kind is parameter.KEYWORD_ONLY else position
        described[parameter.name] = [place, repr(parameter.default)]
    return described


def _keys(schema, root, prefix):
    if "$ref" in schema:
        yield from _keys(root["$defs"][schema["$ref"].rpartition("/")[2]], root, prefix)
    for name, inner in schema.get("properties", {}).items():
        yield prefix + name
        yield from _keys(inner, root, f"{prefix}{name}.")
    for inner in (*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from _keys(inner, root, prefix)
