"""Rendering the templates in a plan's values."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jinja2
from jinja2 import TemplateSyntaxError, UndefinedError, meta, nodes
from jinja2.environment import TemplateExpression
from jinja2.sandbox import SecurityError

from nl2sql_assets.errors import Stopped
from nl2sql_assets.project.sink_spec import has_template
from nl2sql_assets.sources.http.sandbox import SANDBOX, Tightener, plain
from nl2sql_assets.sources.http.values import Problem
from nl2sql_assets.sql.caching import cached_by_size

Scope = Mapping[str, Any]


class Template:
    def __init__(self, source: str, in_path: bool) -> None:
        self._source = source
        self._render: Callable[[Scope], Any]
        tightener = Tightener(in_path=in_path)
        try:
            expression = None if in_path else _lone_expression(source)
            tree = SANDBOX.parse(source)
            free = meta.find_undeclared_variables(tree)
            if expression is None:
                tightener.visit(tree)
                self._render = _compile(tree).render
            else:
                assignment = nodes.Assign(nodes.Name("result", "store"), tightener.visit(expression), lineno=1)
                self._render = TemplateExpression(_compile(nodes.Template([assignment], lineno=1)), False)
        except TemplateSyntaxError as error:
            raise Problem(f"the template is not valid: {str(error.message).rstrip('.')}. Correct it.") from None
        except (RecursionError, SyntaxError):
            raise Problem("the template is nested too deeply. Simplify it.") from None
        self.is_lone = expression is not None
        self.reads = {read for read in tightener.reads if read[0] in free}
        self.unguarded = tightener.unguarded & self.reads

    def may_show_rows(self, input_names: Collection[str]) -> bool:
        row_data = {"response", "vars", *input_names}
        return any(name in row_data for name, _ in self.reads - {("response", "status_code")})

    def render(self, scope: Scope) -> Any:
        try:
            return plain(self._render(scope))
        except Stopped:
            raise
        except Problem as problem:
            reason = str(problem)
        except UndefinedError as error:
            # A name that the template does not spell out came from the data.
            is_spelled = re.search(rf"(?<!\w){re.escape(str(error.message))}(?!\w)", self._source)
            name = f"'{error.message}'" if is_spelled else "a value"
            reason = f"needs {name}, which is undefined. Correct the name, or guard it with default(…)."
        except SecurityError:
            reason = "uses something that templates may not. Keep to values, filters and tests."
        except Exception as error:
            # Python's messages quote the values.
            reason = f"failed with {type(error).__name__}. Check the types and sizes of its values."
        raise Problem(f"the template {self._source!r:.300} {reason}")


@cached_by_size
def template(source: str, in_path: bool = False) -> Template:
    return Template(source, in_path)


def render(value: Any, scope: Scope) -> Any:
    """The value with each template in it rendered. A lone {{ … }} keeps its value's type."""
    if isinstance(value, str):
        return template(value).render(scope) if has_template(value) else value
    if isinstance(value, dict):
        return {key: render(item, scope) for key, item in value.items()}
    return [render(item, scope) for item in value] if isinstance(value, list) else value


def values_read(value: Any) -> set[tuple[str, str | None]]:
    """What the templates in a value read: each name, with the key that is looked up in it."""
    if isinstance(value, str) and has_template(value):
        return set(template(value).reads)
    if isinstance(value, dict):
        return values_read(list(value.values()))
    if isinstance(value, list):
        return {read for item in value for read in values_read(item)}
    return set()


def names_read(value: Any) -> set[str]:
    return {name for name, _ in values_read(value)}


def render_path(path: str, scope: Scope) -> str:
    return str(template(path, True).render(scope))


def _lone_expression(source: str) -> nodes.Expr | None:
    match SANDBOX.parse(source.strip()).body:
        case [nodes.Output(nodes=[only])] if not isinstance(only, nodes.TemplateData):
            return only
    return None


def _compile(tree: nodes.Template) -> jinja2.Template:
    tree.set_environment(SANDBOX)
    return SANDBOX.from_string(tree)
