"""The path template: from a request's ids to keys, and from keys back to requests."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from nl2sql_assets.errors import ConfigError, nearest
from nl2sql_assets.project.ids import NAME_PATTERN, TOKEN_PATTERN, check_token, check_version
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.stores.keys import check_key

RESULT_PREFIX = "result_"
_PLACEHOLDER = re.compile(r"<([^<>]*)>")
_PATTERNS = {
    "tenant_id": TOKEN_PATTERN,
    "request_id": TOKEN_PATTERN,
    "sub_query_id": NAME_PATTERN,
    "dag_node_id": NAME_PATTERN,
    "subgraph_name": NAME_PATTERN,
    "schema_version": r"[A-Za-z0-9][A-Za-z0-9_.-]*",
}
_NODE = "<(?:sub_query_id|dag_node_id)>"


class KeyOwner(NamedTuple):
    tenant_id: str
    request_id: str
    is_manifest: bool


def sub_query_metadata(tenant_id: str, request_id: str, plan: Plan, node_id: str) -> dict[str, str | None]:
    return {
        "tenant_id": tenant_id,
        "request_id": request_id,
        "sub_query_id": node_id,
        "subgraph_name": plan.name,
        "schema_version": plan.sub_queries[node_id].schema_version,
    }


def result_metadata(tenant_id: str, request_id: str, node_id: str) -> dict[str, str]:
    return _request_metadata(tenant_id, request_id, RESULT_PREFIX + node_id)


class PathTemplate:
    def __init__(self, text: str) -> None:
        self.text = text.replace("\\", "/")

    def used_for(self, metadata: Mapping[str, str | None]) -> str:
        """The template as it is rendered for this metadata."""
        return self._per_node if node_id_of(metadata) else self.text

    def render(self, metadata: Mapping[str, str | None]) -> str:
        node_id = node_id_of(metadata)
        values = {
            **metadata,
            "sub_query_id": node_id,
            "dag_node_id": node_id,
            "schema_version": metadata.get("schema_version") or "unversioned",
        }

        def fill(match: re.Match[str]) -> str:
            name = self._known(match[1])
            value = values.get(name)
            if not value:
                raise ConfigError(f"The path template's <{name}> has no value. Give one, or remove it.")
            return check_version(value) if name == "schema_version" else check_token(value, name)

        key = _PLACEHOLDER.sub(fill, self.used_for(metadata))
        if "<" in key or ">" in key:
            raise ConfigError(f"The path template {self.text!r} has an unpaired < or >. Complete it.")
        return check_key(key)

    def result_key(self, tenant_id: str, request_id: str, node_id: str) -> str:
        return self.render(result_metadata(tenant_id, request_id, node_id))

    def manifest_key(self, tenant_id: str, request_id: str) -> str:
        return _as_json(self.render(_request_metadata(tenant_id, request_id, "manifest")))

    def prefix(self, tenant_id: str | None = None, request_id: str | None = None) -> str:
        """The longest start shared by all keys of the store, of a tenant, or of a request."""
        text = self._per_node
        for name, value in (("tenant_id", tenant_id), ("request_id", request_id)):
            if value is not None:
                text = text.replace(f"<{name}>", check_token(value, name))
        return text.partition("<")[0]

    def owner(self, key: str) -> KeyOwner | None:
        """Whose file this is. None for a file that the template cannot have made."""
        if match := self._manifest_pattern.fullmatch(key):
            return KeyOwner(match["tenant_id"], match["request_id"], True)
        if match := self._artifact_pattern.fullmatch(key):
            return KeyOwner(match["tenant_id"], match["request_id"], False)
        return None

    def check_for_project(self) -> None:
        """Refuse a template under which two tenants or two requests could share a key."""
        self.manifest_key("t", "r")
        text = self._per_node
        if not re.match(r"([^<]*/)?<tenant_id>/", text):
            raise ConfigError("<tenant_id> must be a whole folder, before any other placeholder.")
        if not re.search(f"<request_id>(/|-{_NODE})", text):
            raise ConfigError("it needs <request_id>, followed by '/' or by '-<sub_query_id>'.")
        glue = r"(?:\w|<subgraph_name>)*"
        if re.search(f"{_NODE}{glue}<schema_version>|<schema_version>{glue}{_NODE}", text):
            raise ConfigError("<schema_version> could run into the node's id. Put '/', '-' or '.' between them.")
        # Request ids may hold '-' and '_', so a neighbour in the same name must end where we can tell.
        before = r"(?:^|/)(?:[^</]|<tenant_id>|<(?:subgraph_name|sub_query_id|dag_node_id)>-)*"
        after = f"(/|-{_NODE}(?:[^</]|-<subgraph_name>|\\.<[a-z_]+>)*(/|$))"
        if not re.search(f"{before}<request_id>{after}", text):
            raise ConfigError("<request_id> could run into the placeholder beside it. Put '/' between them.")

    @cached_property
    def _per_node(self) -> str:
        if re.search(_NODE, self.text):
            return self.text
        extension = PurePosixPath(self.text).suffix
        extension = "" if "<" in extension else extension
        return f"{self.text.removesuffix(extension)}-<sub_query_id>{extension}"

    @cached_property
    def _artifact_pattern(self) -> re.Pattern[str]:
        return _pattern(self._per_node)

    @cached_property
    def _manifest_pattern(self) -> re.Pattern[str]:
        fixed = {**_request_metadata("<tenant_id>", "<request_id>", "manifest"), "dag_node_id": "manifest"}
        return _pattern(_as_json(_PLACEHOLDER.sub(lambda match: fixed[match[1]], self._per_node)))

    def _known(self, name: str) -> str:
        if name not in _PATTERNS:
            raise ConfigError(f"The path template has an unknown placeholder <{name}>. {nearest(name, _PATTERNS)}")
        return name


def node_id_of(metadata: Mapping[str, str | None]) -> str | None:
    return metadata.get("sub_query_id") or metadata.get("dag_node_id")


def _request_metadata(tenant_id: str, request_id: str, name: str) -> dict[str, str]:
    return {
        "tenant_id": tenant_id,
        "request_id": request_id,
        "sub_query_id": name,
        "subgraph_name": "aggregator",
        "schema_version": "result",
    }


def _as_json(key: str) -> str:
    return key.removesuffix(".parquet") + ".json"


def _pattern(template: str) -> re.Pattern[str]:
    pattern, seen = "", set()
    for position, piece in enumerate(_PLACEHOLDER.split(template)):
        if position % 2 == 0:
            pattern += re.escape(piece)
        else:
            pattern += f"(?P={piece})" if piece in seen else f"(?P<{piece}>{_PATTERNS[piece]})"
            seen.add(piece)
    return re.compile(pattern)
