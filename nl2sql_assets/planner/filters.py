"""Level 1: each source applies what it can of the conditions. At level 3, those that it applies exactly are dropped."""

from collections.abc import Callable

from nl2sql_assets.planner.conditions import Condition, Operand, Translator
from nl2sql_assets.planner.reads import Draft, Read
from nl2sql_assets.planner.scopes import Conjunct, Ref
from nl2sql_assets.sql.duckdb_tree import Tree, walk


def push_filters(draft: Draft) -> None:
    for scope in draft.names.scopes:
        for conjunct in scope.conjuncts:
            refs = [ref for node in walk(conjunct.node) if (ref := filterable(conjunct, node))]
            for read in dict.fromkeys(draft.read_of[ref.scan] for ref in refs):
                translator = Translator(read.dialect, draft.constants, operands(conjunct, read))
                if (condition := translator.condition(conjunct.node)) and _takes(read, condition):
                    # One row of five is a fifth, however rare a value usually is.
                    one_row = 1 / min(ref.scan.table.rows for ref in refs if ref.scan in read.scans)
                    read.conditions.append(condition._replace(share=max(condition.share, one_row)))
                    is_own = set(read.scans) <= {source.scan for source in conjunct.visible}
                    conjunct.is_applied = condition.is_exact and is_own and read.dialect.filters == "exact"


def _takes(read: Read, condition: Condition) -> bool:
    return {"none": False, "equalities": condition.equality is not None}.get(read.dialect.filters, True)


def drop_applied_filters(draft: Draft) -> None:
    """Their columns then need not be read."""
    for scope in draft.names.scopes:
        for conjunct in scope.conjuncts:
            if conjunct.is_applied and conjunct.is_written:
                draft.replace(conjunct.node, "true")


def filterable(conjunct: Conjunct, node: Tree) -> Ref | None:
    """The table's column that the node names, if the conjunct may filter that table."""
    meaning = conjunct.meaning(node)
    if meaning is None or meaning.ref is None or meaning.source not in conjunct.targets or not meaning.passes_filters:
        return None
    return None if meaning.ref.scan.table.is_typed_by_values else meaning.ref


def operands(conjunct: Conjunct, read: Read) -> Callable[[Tree], Operand | None]:
    def operand_of(node: Tree) -> Operand | None:
        ref = filterable(conjunct, node)
        return read.operand(ref) if ref and ref.scan in read.scans else None

    return operand_of
