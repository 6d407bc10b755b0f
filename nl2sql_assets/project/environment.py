"""${env:NAME} references, filled from the process's environment and the project's .env file."""

import os
import re
from collections.abc import Container, Mapping
from typing import Any

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.document import Document, KeyPath

REFERENCE = re.compile(r"\$\{env:([^}]*)\}")
# As shells and other tools write a variable.
_BARE_REFERENCE = re.compile(r"\$\{(?:env\W)?\s*([A-Za-z_]\w*)[^}]*\}", re.IGNORECASE)
_NAMED_ENTRIES = ("tenants", "datasources", "tables", "views", "columns", "roles")


def refuse_bare_references(document: Document, faulty_tenants: Container[object] = ()) -> None:
    """Left as it is, `token: ${NAME}` would make that very text the password."""
    problems = []
    for at, text in document.texts():
        if len(at) > 1 and at[0] == "tenants" and at[1] in faulty_tenants:
            continue
        if not REFERENCE.search(text) and (bare := _BARE_REFERENCE.fullmatch(text.strip())):
            remedy = f'Write "${{env:{bare[1]}}}" to fill it from the environment or .env.'
            problems.append(document.error(at, f"this would be taken as it stands. {remedy}"))
    if problems:
        error = ConfigError("\n".join(map(str, problems)))
        error.path = problems[0].path
        raise error


class Environment:
    def __init__(self, from_file: Mapping[str, str | None], document: Document) -> None:
        self._document = document
        self._from_file = from_file

    def resolve(self, value: Any, at: KeyPath, *, leave: frozenset[str] = frozenset()) -> Any:
        """The value with every reference filled in, except under the keys in `leave`."""
        if isinstance(value, str):
            return REFERENCE.sub(lambda match: self._variable(match[1], at), value)
        if isinstance(value, list):
            return [self.resolve(item, (*at, index), leave=leave) for index, item in enumerate(value)]
        if isinstance(value, dict):
            # The operator's own names are no settings: a datasource may well be called "files".
            are_settings = not at or at[-1] not in _NAMED_ENTRIES
            resolved = dict(value)
            for key, item in value.items():
                if not (are_settings and key in leave):
                    resolved[key] = self.resolve(item, (*at, key), leave=leave)
            return resolved
        return value

    def overridden(self, text: str) -> list[str]:
        """The variables in the text whose values in .env give way to other values in the environment."""
        in_both = [name for name in REFERENCE.findall(text) if name in os.environ and self._from_file.get(name)]
        return [name for name in in_both if os.environ[name] != self._from_file[name]]

    def _variable(self, name: str, at: KeyPath) -> str:
        value = os.environ.get(name, self._from_file.get(name))
        if value is None:
            raise self._document.error(
                at, f"the environment variable {name} is not set. Export it, or put it in the project's .env."
            )
        return value
