"""The shape of an HTTP sub-query in a plan."""

from typing import Any, Literal

from pydantic import Field

from nl2sql_assets.project.model import Model
from nl2sql_assets.project.sink_spec import Sink


class Loop(Model):
    items: Any = Field(alias="in")
    iterator: str = "item"


class HttpCall(Model):
    path: str
    method: str = "GET"
    params: dict[str, Any] = {}
    body: Any = Field(None, alias="json")
    headers: dict[str, str] = {}
    records: str | None = None


class Paginate(Model):
    type: Literal["page", "offset", "cursor", "next_url", "link"]


class Action(Model):
    sink: Sink | None = None


class Rule(Model):
    when: str
    then: list[Action]
