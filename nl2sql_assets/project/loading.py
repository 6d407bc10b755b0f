"""From a plan's text to a Plan whose names and graph are sound."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError
from pathlib import Path

from nl2sql_assets.errors import ConfigError, PlanError, nearest
from nl2sql_assets.project.dependencies import check_incrementals, checked_upstream
from nl2sql_assets.project.document import GENERATED, Document, KeyPath, dump_yaml, parse_document, read_document
from nl2sql_assets.project.environment import REFERENCE
from nl2sql_assets.project.ids import case_clash, check_name
from nl2sql_assets.project.model import parse_model
from nl2sql_assets.project.parameters import check_declared
from nl2sql_assets.project.plan import CombineNode, Plan

MAX_PLAN_BYTES = 1 << 20
MAX_NODES = 500
MAX_SQL_CHARACTERS = 100_000
MAX_TABLES = 100
_TOO_LONG = f"it has over {MAX_SQL_CHARACTERS:,} characters. Give long lists as parameters."
_ADHOC = "the ad-hoc plan"
_MAX_RESULT_NAME = 128 - len("result_")


def read_plan(path: Path, origin: str, name: str | None = None) -> Plan:
    """Load a plan file. One with no name is ad hoc."""
    return _build(read_document(path, origin, MAX_PLAN_BYTES, PlanError), name)


def parse_plan(content: bytes, origin: str = _ADHOC) -> Plan:
    return _build(parse_document(content, origin, MAX_PLAN_BYTES, PlanError), None)


def plan_from_mapping(mapping: object) -> Plan:
    """An ad-hoc plan that comes as data. It goes by way of text, which is how a request keeps its plan."""
    _refuse_long_sql(Document(_ADHOC, GENERATED, PlanError, mapping))
    return parse_plan((GENERATED + dump_yaml(mapping)).encode())


def _build(document: Document, name: str | None) -> Plan:
    if not isinstance(document.data, dict):
        raise document.error((), "a plan must be a mapping with the key sql or sub_queries.")
    _refuse_long_sql(document)
    plan = parse_model(Plan, document.data, document)
    plan._name, plan._document = name, document
    _refuse_references(document)
    check_declared(plan.parameters, document, ("parameters",))
    if plan.sql is not None:
        try:
            plan._table_paths = list(dict.fromkeys(table_paths(plan.sql, is_saved=name is not None)))
        except ConfigError as error:
            raise document.error(("sql",), str(error)) from None
    _check_names(plan)
    check_incrementals(plan)
    dependents = [node_id for node_id, query in plan.sub_queries.items() if query.inputs]
    plan._inputs = {node_id: checked_upstream(plan, node_id) for node_id in dependents}
    plan._inputs |= {node_id: _checked_inputs(plan, node_id) for node_id in plan.combine}
    try:
        plan.combine_order()
    except CycleError as error:
        cycle = error.args[1]
        section = "combine" if cycle[0] in plan.combine else "sub_queries"
        raise document.error(
            (section, cycle[0]), f"these nodes form a cycle: {' -> '.join(cycle)}. Break it."
        ) from None
    terminals = plan.terminals()
    for node_id, node in plan.combine.items():
        if node.sink and node_id not in terminals:
            raise document.error(
                ("combine", node_id, "sink"), "another node reads this one. Move the sink to a terminal node."
            )
    return plan


def table_paths(sql: str, *, is_saved: bool) -> list[tuple[str, ...]]:
    """Each place where a statement names a table."""
    from nl2sql_assets.sql.duckdb_reach import table_nodes
    from nl2sql_assets.sql.duckdb_statement import duckdb_statement

    if len(sql) > MAX_SQL_CHARACTERS:
        raise PlanError(_TOO_LONG)
    paths = [tuple(node["qualified_name"]["path"]) for node in table_nodes(duckdb_statement(sql).parsed.tree)]
    if len(paths) > MAX_TABLES:
        raise PlanError(f"it names tables {len(paths)} times, and the limit is {MAX_TABLES}. Use CTEs.")
    if bare := [path[0] for path in paths if len(path) == 1 and is_saved]:
        raise PlanError(f"a saved statement names each table's datasource. Write datasource.{bare[0]}.")
    return paths


def _refuse_long_sql(document: Document) -> None:
    """First of all, so the plan may still have any shape."""

    def keys_of(value: object) -> Mapping[str, object]:
        return value if isinstance(value, Mapping) else {}

    places: dict[KeyPath, object] = {(): document.data}
    for section in ("sub_queries", "combine"):
        places |= {(section, name): node for name, node in keys_of(keys_of(document.data).get(section)).items()}
    for at, node in places.items():
        if isinstance(sql := keys_of(node).get("sql"), str) and len(sql) > MAX_SQL_CHARACTERS:
            raise document.error((*at, "sql"), _TOO_LONG)


def _refuse_references(document: Document) -> None:
    for at, text in document.texts():
        if REFERENCE.search(text):
            raise document.error(at, "${env:…} works only in nl2sql.yaml. Move it there, or use a parameter.")


def _check_names(plan: Plan) -> None:
    error = plan.document.error
    nodes = [("sub_queries", name) for name in plan.sub_queries] + [("combine", name) for name in plan.combine]
    if len(nodes) > MAX_NODES:
        raise error((), f"the plan has {len(nodes)} nodes, and the limit is {MAX_NODES}. Split it.")
    for section, name in nodes:
        try:
            check_name(name, "node name")
        except ConfigError as invalid:
            raise error((section, name), str(invalid)) from None
        if len(name) > _MAX_RESULT_NAME:
            raise error((section, name), f"a node's name has at most {_MAX_RESULT_NAME} characters. Shorten it.")
        reserved = name.lower() in ("manifest", "result") or name.lower().startswith("result_")
        if reserved and section == "sub_queries":
            raise error((section, name), "manifest, result and result_… are reserved names. Rename it.")
    if clash := case_clash(name for _, name in nodes):
        section = "combine" if clash[1] in plan.combine else "sub_queries"
        raise error((section, clash[1]), f"clashes with the node '{clash[0]}' (case is ignored). Rename one.")


def _checked_inputs(plan: Plan, node_id: str) -> list[str]:
    known = set(plan.node_ids())
    inputs = []
    for at, name in _inputs(plan, node_id, plan.combine[node_id]):
        if name not in known:
            raise plan.document.error(
                ("combine", node_id, *at), f"there is no node '{name}'. {nearest(name, known - {node_id})}"
            )
        inputs.append(name)
    return inputs


def _inputs(plan: Plan, node_id: str, node: CombineNode) -> Iterator[tuple[KeyPath, str]]:
    for kind, pair in (("join", node.join), ("compare", node.compare)):
        if pair:
            yield (kind, "left"), pair.left
            yield (kind, "right"), pair.right
    for index, name in enumerate(node.union or []):
        yield ("union", index), name
    if node.sql is not None:
        # Imported here because commands that only read results never need the SQL parser.
        from nl2sql_assets.sql.duckdb_statement import duckdb_statement

        try:
            statement = duckdb_statement(node.sql)
            tables = statement.table_names(set(plan.node_ids()) - {node_id})
        except ConfigError as error:
            raise plan.document.error(("combine", node_id, "sql"), str(error)) from None
        yield from ((("sql",), name) for name in tables)
