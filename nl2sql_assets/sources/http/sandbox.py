"""The Jinja dialect of plans: sandboxed, keys before methods, and no undefined name passing for false."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any
from urllib.parse import quote

from jinja2 import StrictUndefined, Undefined, UndefinedError, nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from nl2sql_assets.sources.http.values import Problem, to_text
from nl2sql_assets.streaming.stopping import raise_if_stopped

_MAX_REPEATED = 16 << 20
_MAX_POWER_BITS = 1 << 14
_GUARDS = ("default", "d", "defined", "undefined")


class _Missing(StrictUndefined):
    """Stays missing under further look-ups, so that one `default` guards a whole chain."""

    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        return str(self._undefined_name)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Undefined):
            return obj
        found = super().getitem(obj, argument)
        # Where data has no key 'items', Jinja would find the method, which is true.
        is_method = callable(found) and not isinstance(found, Undefined)
        return self.undefined(obj=obj, name=argument) if is_method else found

    def method(self, obj: Any, name: str) -> Any:
        return super().getattr(obj, name)

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        # A macro that calls itself needs no loop to last.
        raise_if_stopped()
        return super().call(context, function, *arguments, **keywords)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if _is_huge(operator, left, right) or (operator == "*" and _is_huge(operator, right, left)):
            raise OverflowError
        return super().call_binop(context, operator, left, right)


def _is_huge(operator: str, left: Any, right: Any) -> bool:
    if not isinstance(right, int):
        return False
    if operator == "**":
        return isinstance(left, int) and left.bit_length() * right > _MAX_POWER_BITS
    if isinstance(left, int):
        return left.bit_length() + right.bit_length() > _MAX_POWER_BITS
    return isinstance(left, Sized) and len(left) * right > _MAX_REPEATED


def _required(value: Any) -> Any:
    if isinstance(value, _Missing):
        value._fail_with_undefined_error()
    return value


def _until_stopped(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        raise_if_stopped()
        yield item


def plain(value: Any) -> Any:
    """A result as lists, dicts and scalars of its own, with nothing undefined hidden inside."""
    if isinstance(value, Undefined):
        _required(value)
        raise UndefinedError("else")
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in _until_stopped(value.items())}
    if hasattr(value, "__iter__") and not isinstance(value, str | bytes):
        return [plain(item) for item in _until_stopped(value)]
    return value


def _in_text(value: Any) -> str:
    if value is None:
        raise Problem("gave null inside a text. Guard it with default('…', true).")
    # An `if` with no `else` prints nothing.
    return "" if type(value) is Undefined else to_text(plain(value))


def _in_path(value: Any) -> str:
    text = _in_text(value)
    if hasattr(value, "__html__"):
        return text
    if text in (".", ".."):
        raise Problem("gave '.' or '..', which would lead to another path. Correct the value.")
    return quote(text, safe="")


SANDBOX = _Sandbox(undefined=_Missing, keep_trailing_newline=True)
SANDBOX.globals = {name: SANDBOX.globals[name] for name in ("range", "dict")}
# A template cannot spell these names, so only `Tightener` applies them.
SANDBOX.filters |= {"<required>": _required, "<method>": SANDBOX.method, "<text>": _in_text, "<path>": _in_path}
SANDBOX.filters["<until stopped>"] = _until_stopped


class Tightener(NodeTransformer):
    """Makes each look-up fail at once unless it is guarded, and notes what a template reads.

    A read is a name with its first key, such as ("response", "data"); the key is None where it is not a constant.
    """

    def __init__(self, *, in_path: bool) -> None:
        self.reads: set[tuple[str, str | None]] = set()
        self.unguarded: set[tuple[str, str | None]] = set()
        self._spelling = "<path>" if in_path else "<text>"

    def visit_Output(self, node: nodes.Output) -> nodes.Node:
        node.nodes = [
            child if isinstance(child, nodes.TemplateData) else _filtered(self.visit(child), self._spelling)
            for child in node.nodes
        ]
        return node

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _filtered(node.iter, "<until stopped>")
        return node

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        if isinstance(node.node, nodes.Getattr):
            node.node = _filtered(node.node.node, "<method>", nodes.Const(node.node.attr))
        return self.generic_visit(node)

    def visit_Filter(self, node: nodes.Filter | nodes.Test) -> nodes.Node:
        if node.name not in _GUARDS or node.node is None:
            return self.generic_visit(node)
        subject, node.node = node.node, nodes.Const(None)
        self.generic_visit(node)
        node.node = self._chain(subject, None, guarded=True)
        return node

    def visit_Name(self, node: nodes.Expr) -> nodes.Node:
        if getattr(node, "ctx", "load") != "load":
            return node
        return _filtered(self._chain(node, None, guarded=False), "<required>")

    visit_Test = visit_Filter
    visit_Getattr = visit_Getitem = visit_Name

    def _chain(self, node: nodes.Expr, key: str | None, *, guarded: bool) -> Any:
        if isinstance(node, nodes.Name):
            self.reads.add((node.name, key))
            if not guarded:
                self.unguarded.add((node.name, key))
        elif isinstance(node, nodes.Getattr):
            node.node = self._chain(node.node, node.attr, guarded=guarded)
        elif isinstance(node, nodes.Getitem):
            constant = str(node.arg.value) if isinstance(node.arg, nodes.Const) else None
            node.arg = self.visit(node.arg)
            node.node = self._chain(node.node, constant, guarded=guarded)
        else:
            return self.visit(node)
        return node


def _filtered(node: Any, name: str, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, list(arguments), [], None, None, lineno=node.lineno)
