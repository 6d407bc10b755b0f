"""The grammar of literals, parameters and the names of types."""

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.sql.guard.cursor import Cursor
from nl2sql_assets.sql.guard.dialects import POSTGRES_INTERVAL_FIELDS
from nl2sql_assets.sql.guard.tokens import fold
from nl2sql_assets.sql.guard.tree import Parameter


class LiteralParser(Cursor):
    def value(self) -> None:
        token = self.take("string", "number", "parameter")
        if token.kind == "parameter":
            self.parts.append(Parameter(token.text[1:]))
        else:
            self.parts.append(token.text)

    def type_name(self) -> None:
        name = self.accept(*self.dialect.types)
        if name is None:
            self._listed_type()
        self.size()
        if self.accept("CHARACTER SET", "CHARSET"):
            self.name()
        if name == "INTERVAL":
            self._interval_fields()
        self.accept("WITH TIME ZONE", "WITHOUT TIME ZONE")
        while self.accept("[ ]"):
            pass

    def _listed_type(self) -> None:
        name = self.take_name()
        if fold(name) not in self.more_functions:
            raise ConfigError(
                f"a cast to '{name}' is not allowed on this datasource. Leave it out, or cast to one of: "
                f"{', '.join(sorted(self.dialect.types)).lower()}."
            )
        self.parts.append(self.dialect.quoted(name))

    def size(self) -> None:
        if self.accept("("):
            if self.peek().key != ")":
                self.listed(lambda: self.parts.append(self.take("number").text))
            self.expect(")")

    def _interval_fields(self) -> None:
        if self.accept(*POSTGRES_INTERVAL_FIELDS) and self.accept("TO"):
            self.expect(*POSTGRES_INTERVAL_FIELDS)

    def typed_literal(self) -> bool:
        """DATE '2025-01-31' and the like. Without the value, the word is a column's name."""
        index, length = self.index, len(self.parts)
        name = None
        if self.is_postgres:
            name = self.accept(*self.dialect.types)
        elif self.dialect.name == "mysql":
            name = self.accept("DATE", "TIME", "TIMESTAMP")
        self.accept("WITH TIME ZONE", "WITHOUT TIME ZONE")
        if name is None or self.peek().kind not in ("string", "parameter"):
            self.index = index
            del self.parts[length:]
            return False
        self.value()
        if name == "INTERVAL":
            self._interval_fields()
        return True
