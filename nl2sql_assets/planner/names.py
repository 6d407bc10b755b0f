"""Going through a statement, to find its scopes and each place where it names a column."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nl2sql_assets.planner.scopes import Conjunct, Meaning, Ref, Scan, Scope, Source
from nl2sql_assets.sql.duckdb_tree import Tree, folded_name, walk


class Use(NamedTuple):
    """A place where a column is named."""

    node: Tree
    scope: Scope | None
    visible: Sequence[Source] | None


class Names:
    """All of a statement's scopes, the inner ones first."""

    def __init__(self, tree: Tree, scans: Mapping[int, Scan]) -> None:
        """`scans` go by the id of their node."""
        self._scans = scans
        self.scopes: list[Scope] = []
        self.uses: list[Use] = []
        # The scans of which every column counts.
        self.whole: set[Scan] = set()
        self.sources: list[Source] = []
        self._visit(tree, None, {})

    def _visit(
        self,
        item: object,
        scope: Scope | None,
        ctes: Mapping[str, Source],
        visible: Sequence[Source] | None = None,
        *,
        is_parent: bool = False,
    ) -> None:
        if isinstance(item, list):
            for each in item:
                self._visit(each, scope, ctes, visible, is_parent=is_parent)
        elif not isinstance(item, dict):
            return
        elif item.get("type") == "SELECT_NODE":
            self._need_stars(self._select(item, None, ctes))
        elif item.get("type") == "BASE_TABLE":
            self.whole.update(self._table(item, ctes).scans)
        elif item.get("class") == "COLUMN_REF":
            self.uses.append(Use(item, scope, visible))
        elif item.get("class") == "SUBQUERY" and scope and item["subquery"]["node"]["type"] == "SELECT_NODE":
            inner = scope.inner[id(item)] = self._select(item["subquery"]["node"], scope if is_parent else None, ctes)
            inner.ignores_repeats = item["subquery_type"] in ("EXISTS", "ANY") and not inner.node["modifiers"]
            if not (item["subquery_type"] == "EXISTS" and _has_plain_stars(inner) and inner.ignores_repeats):
                self._need_stars(inner)
            self._visit(item.get("child"), scope, ctes, visible, is_parent=is_parent)
        else:
            if scope and item.get("class") in ("FUNCTION", "WINDOW"):
                scope.calls.append(item)
            if scope and item.get("class") in ("STAR", "POSITIONAL_REFERENCE"):
                self.whole.update(scan for source in scope.sources for scan in source.scans)
            ctes = self._with_ctes(item, ctes)
            if item.get("type") == "RECURSIVE_CTE_NODE":
                self._visit(item["left"], None, ctes)
                item, ctes = item | {"left": None}, {**ctes, folded_name(str(item["cte_name"])): Source("")}
            self._visit(
                [part for key, part in item.items() if key != "cte_map"], scope, ctes, visible, is_parent=is_parent
            )

    def _with_ctes(self, node: Tree, ctes: Mapping[str, Source]) -> Mapping[str, Source]:
        for cte in node.get("cte_map", {}).get("map", ()):
            source = self._derived(cte["value"]["query_node"], cte["value"]["aliases"], ctes)
            ctes = {**ctes, folded_name(cte["key"]): source}
        return ctes

    def _select(self, node: Tree, parent: Scope | None, ctes: Mapping[str, Source]) -> Scope:
        scope, ctes = Scope(node, parent), self._with_ctes(node, ctes)
        scope.sources, scope.preserved = self._from(node["from_table"], scope, ctes)
        if node["sample"]:
            scope.preserved = []
            scope.join_types.add("SAMPLE")
        for part in _conjuncts(node["where_clause"]):
            scope.conjuncts.append(Conjunct(part, scope, scope.sources, scope.preserved, is_in_where=True))
        selected = [item for item in node["select_list"] if not is_plain_star(item)]
        self._visit([node["where_clause"], selected], scope, ctes, is_parent=True)
        orders = [each["expression"] for each in (scope.modifier("ORDER") or {}).get("orders", ())]
        # In an ORDER BY, an alias comes before a column.
        orders = [each for each in orders if folded_name(".".join(each.get("column_names", ()))) not in scope.aliases]
        # ORDER BY ALL names no column that is not selected.
        orders = [each for each in orders if not (each.get("class") == "STAR" and not each["expr"])]
        others = [each for each in node["modifiers"] if each["type"] != "ORDER_MODIFIER"]
        self._visit([orders, others, node["group_expressions"], node["having"], node["qualify"]], scope, ctes)
        self.scopes.append(scope)
        return scope

    def _from(self, node: Tree, scope: Scope, ctes: Mapping[str, Source]) -> tuple[list[Source], list[Source]]:
        """Its sources, and those of them that it preserves."""
        if node["type"] == "EMPTY":
            return [], []
        if node["type"] == "JOIN" and not (node["alias"] or node["sample"]):
            return self._join(node, scope, ctes)
        if node["type"] == "BASE_TABLE":
            source = self._table(node, ctes)
        elif node["type"] == "SUBQUERY":
            source = self._derived(node["subquery"]["node"], node["column_name_alias"], ctes)
            source.alias = folded_name(node["alias"])
            _count_a_reader(source)
        else:
            self._visit(node, None, ctes)
            source = Source(folded_name(node["alias"]))
        if node["sample"] or node.get("at_clause"):
            self.whole.update(source.scans)
            source = Source(source.alias)
        self.sources.append(source)
        return [source], [source]

    def _join(self, node: Tree, scope: Scope, ctes: Mapping[str, Source]) -> tuple[list[Source], list[Source]]:
        (left, kept_left), (right, kept_right) = (self._from(node[side], scope, ctes) for side in ("left", "right"))
        kind = node["join_type"] if node["ref_type"] in ("REGULAR", "CROSS") else node["ref_type"]
        scope.join_types.add(kind)
        both = [*left, *right]
        targets = {"INNER": kept_left + kept_right, "SEMI": kept_left + kept_right, "RIGHT": kept_left}
        targets |= {"LEFT": kept_right, "ANTI": kept_right}
        for part in _conjuncts(node["condition"]):
            scope.conjuncts.append(Conjunct(part, scope, both, targets.get(kind, [])))
        self._visit([node["condition"], node.get("ranking_expression")], scope, ctes, both)
        for name in node["using_columns"]:
            self.uses.append(Use({"column_names": ["", "", name]}, None, None))
            owners = [[each for each in side if folded_name(name) in (each.columns or ())] for side in (left, right)]
            sides = [
                {"class": "COLUMN_REF", "column_names": [each[0].alias, name]} for each in owners if len(each) == 1
            ]
            equality = {"class": "COMPARISON", "type": "COMPARE_EQUAL"} | dict(
                zip(("left", "right"), sides, strict=False)
            )
            is_clear = len(sides) == 2 and all(each.columns is not None for each in both)
            scope.conjuncts.append(Conjunct(equality, scope, both, targets.get(kind, []) * is_clear, is_written=False))
            if any(each.columns is None for each in both):
                scope.join_types.add("USING")
        if kind == "NATURAL":
            self.whole.update(scan for source in both for scan in source.scans)
        preserved = {"INNER": kept_left + kept_right, "RIGHT": kept_right} | dict.fromkeys(
            ("LEFT", "SEMI", "ANTI"), kept_left
        )
        return (left if node["join_type"] in ("SEMI", "ANTI") else both), preserved.get(kind, [])

    def _table(self, node: Tree, ctes: Mapping[str, Source]) -> Source:
        alias = folded_name(node["alias"] or node["table_name"])
        if scan := self._scans.get(id(node)):
            columns = {folded_name(each.name): Meaning(None, Ref(scan, each)) for each in scan.table.columns}
            source = Source(alias, columns, scan, [scan])
        else:
            cte = ctes.get(folded_name(node["table_name"]), Source(""))
            source = Source(alias, cte.columns, None, cte.scans)
            _count_a_reader(source)
        if node["column_name_alias"]:
            self.whole.update(source.scans)
            return Source(alias)
        return source

    def _derived(self, node: Tree, renamed: list[str], ctes: Mapping[str, Source]) -> Source:
        if node["type"] != "SELECT_NODE":
            self._visit(node, None, ctes)
            return Source("")
        scope = self._select(node, None, ctes)
        pairs = list(_outputs(scope))
        is_known = all(name is not None for name, _ in pairs) and len(dict(pairs)) == len(pairs)
        if renamed or not is_known or not _has_plain_stars(scope):
            self._need_stars(scope)
        if not is_known:
            return Source("")
        names = [*map(folded_name, renamed), *(str(name) for name, _ in pairs[len(renamed) :])]
        columns = dict(zip(names, (meaning for _, meaning in pairs), strict=False))
        return Source("", columns, None, [scan for source in scope.sources for scan in source.scans])

    def _need_stars(self, scope: Scope) -> None:
        for item in filter(is_plain_star, scope.node["select_list"]):
            named = [each for each in scope.sources if each.alias == folded_name(item["relation_name"])]
            self.whole.update(scan for source in named or scope.sources for scan in source.scans)
            if item["relation_name"] and not named:
                # It may be a struct, or a table of an outer query.
                self.uses.append(Use({"column_names": ["", "", item["relation_name"]]}, None, None))


def _outputs(scope: Scope) -> Iterator[tuple[str | None, Meaning]]:
    """A name of None stands for columns that are not known."""

    def handed_on(meaning: Meaning | None) -> Meaning:
        if meaning is None or meaning.ref is None or meaning.source is None:
            return Meaning()
        return Meaning(None, meaning.ref, ((scope, meaning.source), *meaning.through))

    for place, item in enumerate(scope.node["select_list"]):
        if is_plain_star(item):
            named = [each for each in scope.sources if folded_name(item["relation_name"]) in ("", each.alias)]
            for source in named or [Source("")]:
                columns = (source.columns or {}).items()
                yield from ((name, handed_on(each._replace(source=source))) for name, each in columns)
                yield from [(None, Meaning())] if source.columns is None else []
        elif _makes_several_columns(item):
            yield None, Meaning()
        else:
            name = item["alias"] or item.get("column_names", [f"\0{place}"])[-1]
            yield folded_name(name), handed_on(scope.resolve(item, scope.sources))


def _count_a_reader(source: Source) -> None:
    for scope in {meaning.through[0][0] for meaning in (source.columns or {}).values() if meaning.through}:
        scope.readers += 1


def _conjuncts(node: Tree | None) -> list[Tree]:
    if node is None:
        return []
    return (
        [part for child in node["children"] for part in _conjuncts(child)]
        if node["type"] == "CONJUNCTION_AND"
        else [node]
    )


def is_plain_star(item: Tree) -> bool:
    changes = ("exclude_list", "qualified_exclude_list", "replace_list", "rename_list", "columns", "expr")
    return item["class"] == "STAR" and not any(item.get(key) for key in changes)


def _has_plain_stars(scope: Scope) -> bool:
    """Whether a column that no outer query names can be left out of them."""
    node = scope.node
    return not (node["modifiers"] or node["group_expressions"] or node["aggregate_handling"] != "STANDARD_HANDLING")


def _makes_several_columns(item: Tree) -> bool:
    return any(each.get("class") == "STAR" or each.get("function_name") == "unnest" for each in walk(item))
