"""The grammar of literals, parameters, types and lists of column names."""

from nl2sql_assets.errors import PlanError
from nl2sql_assets.sql.guard.cursor import Cursor
from nl2sql_assets.sql.guard.dialects import POSTGRES_INTERVAL_FIELDS
from nl2sql_assets.sql.guard.tree import Parameter


class LiteralParser(Cursor):
    def value(self) -> None:
        token = self.take("string", "number", "parameter")
        if token.kind == "parameter":
            self.parts.append(Parameter(token.text[1:]))
        else:
            self.parts.append(token.text)

    def names(self, *, with_types: bool = False) -> list[str]:
        """Column names in brackets. Those of a function that returns records also have types."""
        names: list[str] = []
        self.expect("(")
        while not names or self.accept(","):
            names.append(self.name())
            if with_types and self.peek().key not in (",", ")"):
                self.type_name()
        self.expect(")")
        return names

    def type_name(self) -> None:
        name = self.accept(*self.dialect.types)
        if name is None:
            self._listed_type()
        self.size()
        if self.accept("CHARACTER SET", "CHARSET"):
            self.character_set()
        if name == "INTERVAL":
            self._interval_fields()
        self.accept("WITH TIME ZONE", "WITHOUT TIME ZONE")
        while self.accept("[ ]"):
            pass

    def _listed_type(self) -> None:
        name = self.take_name()
        if not self.is_listed(name):
            raise PlanError(
                f"a cast to '{name}' is not allowed on this datasource. Leave it out, or cast to one of: "
                f"{', '.join(sorted(self.dialect.types)).lower()}."
            )
        self.parts.append(self.dialect.quoted(name))
        if self.more_functions is None and self.accept("."):
            self.name()

    def character_set(self) -> None:
        # Only a plain word: sqlglot drops the quotes when it writes the query that describes an input's operand.
        self.parts.append(self.dialect.quoted(self.take("word", expected="a character set").text))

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
        if self.is_postgres and self.peek().kind == "parameter":
            self._cast_parameter(name, length)
            return True
        self.value()
        if name == "INTERVAL":
            self._interval_fields()
        return True

    def _cast_parameter(self, name: str, type_start: int) -> None:
        """Written as a cast. A number is bound in brackets, and INET (1) would call a function of that name."""
        parameter = Parameter(self.take("parameter").text[1:])
        if name == "INTERVAL":
            self._interval_fields()
        self.parts[type_start:] = ["CAST(", parameter, "AS", *self.parts[type_start:], ")"]
