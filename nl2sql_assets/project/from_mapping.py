"""An ad-hoc plan that comes as data and not as text."""

from nl2sql_assets.project.document import GENERATED, dump_yaml
from nl2sql_assets.project.loading import parse_plan
from nl2sql_assets.project.plan import Plan


def plan_from_mapping(mapping: object) -> Plan:
    """By way of text, which is how a request keeps its plan."""
    return parse_plan((GENERATED + dump_yaml(mapping)).encode())
