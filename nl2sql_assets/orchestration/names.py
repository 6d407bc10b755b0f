"""Dagster's names for our plans, nodes and source tables."""

import hashlib
import keyword
from collections.abc import Sequence

import dagster as dg

from nl2sql_assets.project.plan import ADHOC

REQUEST_RESOURCE = "request"
IO_MANAGER = "nl2sql_io_manager"
PURGE = "purge"
PURGE_OP = "purge_results"
RESULT = "result"
CHECKS = {
    "not_truncated": "No row cap or page limit cut the rows short.",
    "no_warnings": "No column was retyped or renamed, and nothing else needs a look.",
}

# On a run: its request's id.
REQUEST_TAG = "nl2sql/request_id"
# On a run whose process holds its request from start to end: that run's id. A copy of the run inherits the tag.
HOLDER_TAG = "nl2sql/launched"
# On a run of a plan that a tenant asked for.
UNTRUSTED_TAG = "nl2sql/untrusted"
# On each op: the saved plan that it belongs to, or `adhoc`; and its node.
PLAN_TAG = "nl2sql/plan"
SUB_QUERY_TAG = "nl2sql/sub_query"

# Our own jobs, and the words that Dagster refuses as a name.
_TAKEN = {
    *(ADHOC, PURGE, *keyword.kwlist),
    *("context", "conf", "config", "meta", "arg_dict", "dict", "input_arg_dict", "output_arg_dict"),
    *("int", "str", "float", "bool", "input", "output", "type"),
}


def job_name(plan_name: str) -> str:
    # A plan's name cannot start with '_', so this one is free.
    return f"_{plan_name}" if plan_name in _TAKEN else plan_name


def op_name(plan_name: str, node_id: str) -> str:
    name = f"{plan_name}__{node_id}"
    # Plan a__b with node c must not meet plan a with node b__c.
    return f"_{name}_{hashlib.sha256(plan_name.encode()).hexdigest()[:6]}" if "__" in f"{plan_name}_" else name


def sub_query_key(plan_name: str, node_id: str) -> dg.AssetKey:
    return dg.AssetKey([plan_name, node_id])


def source_key(datasource: str, table: Sequence[str]) -> dg.AssetKey:
    """Has at least three parts, so it is never a plan's asset."""
    return dg.AssetKey(["source", datasource, *table])
