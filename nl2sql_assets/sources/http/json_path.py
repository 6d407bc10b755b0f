"""JMESPaths into a response."""

import json
import re
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter

from nl2sql_assets.columns.spelling import json_text
from nl2sql_assets.sources.http.response import Response
from nl2sql_assets.sources.http.values import Number, Problem, as_written, parse_json

_ANNOTATION = re.compile(r"@[A-Za-z][\w.]*")
# It keeps nothing of a search, and making one for each costs more than most searches do.
_INTERPRETER = TreeInterpreter()


class JsonPath:
    def __init__(self, key: str, text: str) -> None:
        self.label = f"{key} ({text:.200})"
        try:
            # @odata.nextLink is no JMESPath, and can only mean the key of that name.
            self._path = jmespath.compile(json.dumps(text) if _ANNOTATION.fullmatch(text) else text)
        except (JMESPathError, RecursionError):
            raise Problem(
                "this is not a JMESPath. Write it like data.items, with double quotes around a key "
                'that has other signs than letters, digits and _: meta."next-page".'
            ) from None
        self._computes = _computes(self._path.parsed)

    def search(self, document: Any) -> Any:
        try:
            return _INTERPRETER.visit(self._path.parsed, document)
        except (ValueError, TypeError, ArithmeticError) as error:
            # JMESPath's messages quote the values.
            raise Problem(
                f"{self.label} failed with {type(error).__name__}. Check its functions and comparisons."
            ) from None

    def find(self, response: Response) -> Any:
        """What the path selects in the body, with numbers as they were written."""
        return as_written(self.search(response.data)) if self._computes else self.search(response.written)

    def in_record(self, record: Any) -> Any:
        """The same for one record, whose numbers are as they were written."""
        if self._computes:
            return as_written(self.search(parse_json(json_text(record), Number)))
        return self.search(record)

    def is_absent(self, response: Response) -> bool:
        """Whether it leads nowhere, as opposed to leading to a null."""
        return not self._computes and self.search(_mark_nulls(response.written)) is None


class _Null(dict[str, Any]):
    """Stands for a null, and for whatever a path looks up beneath it."""

    def get(self, key: str, default: Any = None) -> Any:
        return self


def _mark_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mark_nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_mark_nulls(item) for item in value]
    return _Null() if value is None else value


def _computes(node: object) -> bool:
    """Whether the path compares or calls a function, and so needs numbers and not their text."""
    if not isinstance(node, dict):
        return False
    return node["type"] in ("comparator", "function_expression") or any(map(_computes, node["children"]))
