"""A YAML 1.2 or JSON file as plain data that remembers the line of every key."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from nl2sql_assets.errors import ConfigError, PlanError

MAX_DEPTH = 50
# Starts a document that we wrote from a mapping. Nobody has seen its lines, so errors cite none.
GENERATED = "# Given as a mapping.\n"
KeyPath = Sequence[str | int]
_TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"nesting is over {MAX_DEPTH} deep, or an alias refers to itself. Flatten it."
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_LIKE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d"
    rf"|(\d\d?\.?[ -]{_MONTH}|{_MONTH} \d\d?),?[ -]\d{{4}})([ T]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)


@dataclass
class Document:
    origin: str
    text: str
    # PlanError for a plan, whose mistakes a tenant may read.
    mistake: type[ConfigError] = ConfigError
    data: Any = None
    lines: dict[tuple[str | int, ...], int] = field(default_factory=dict)
    # Unquoted values such as 31/01/2025, which a person means as a date and YAML reads as text.
    dates_as_text: list[KeyPath] = field(default_factory=list)
    # And those such as 01234 or +4420, which a person may mean as text and YAML reads as a number, as they were typed.
    codes_as_numbers: dict[tuple[str | int, ...], str] = field(default_factory=dict)

    def error(self, path: KeyPath, message: str, *, operators_only: bool = False) -> ConfigError:
        """An error placed at the key, or at its closest ancestor that the file has."""
        known = tuple(path)
        while known and known not in self.lines:
            known = known[:-1]
        key = f"{'.'.join(map(str, path))}: " if path else ""
        line = "" if self.text.startswith(GENERATED) else f", line {self.lines.get(known, 1)}"
        # Whoever sent a statement alone knows of no plan.
        place = "The statement: " if not line and tuple(path) == ("sql",) else f"{self.origin}{line}: {key}"
        error = (ConfigError if operators_only else self.mistake)(place + message)
        error.path = tuple(path)
        if len(path) > 1 and path[0] in ("sub_queries", "combine"):
            error.node_id = str(path[1])
        return error

    def texts(self) -> Iterator[tuple[KeyPath, str]]:
        """Each value that is text, with its place, in the file's order."""
        pending: list[tuple[KeyPath, Any]] = [((), self.data)]
        while pending:
            at, value = pending.pop()
            if isinstance(value, str):
                yield at, value
            elif isinstance(value, dict | list):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                pending += reversed([((*at, key), item) for key, item in items])


def read_document(path: Path, origin: str, max_bytes: int, mistake: type[ConfigError] = ConfigError) -> Document:
    try:
        with path.open("rb") as stream:
            content = stream.read(max_bytes + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {origin}: {error.strerror}. Check the path.") from None
    return parse_document(content, origin, max_bytes, mistake)


def parse_document(content: bytes, origin: str, max_bytes: int, mistake: type[ConfigError] = ConfigError) -> Document:
    if len(content) > max_bytes:
        raise mistake(f"{origin} is over {max_bytes >> 20} MiB. Split it.")
    try:
        document = Document(origin, content.decode("utf-8-sig"), mistake)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise mistake(f"{origin}, line {line}: this is not UTF-8 text. Save it as UTF-8.") from None
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(document.text)
    except MarkedYAMLError as error:
        raise mistake(_syntax_error(origin, error)) from None
    except YAMLError:
        raise mistake(f"{origin} holds control characters. Remove them and save it as UTF-8.") from None
    except RecursionError:
        raise mistake(f"{origin}: {_TOO_DEEP}") from None
    if root is not None:
        document.data = _Builder(document, yaml, max_bytes).build(root, ())
    return document


def exact_number(text: str) -> float | Decimal:
    """A float, unless that would lose a digit."""
    written = Decimal(text)
    nearest = float(written)
    return nearest if Decimal(repr(nearest)) == written else written


def dump_yaml(data: object) -> str:
    """YAML that `parse_document` reads back as the same values, dates and decimals included."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 1 << 20
    stream = io.StringIO()
    try:
        yaml.dump(data, stream)
    except (YAMLError, RecursionError):
        raise PlanError(
            f"Only text, numbers, booleans, dates, lists and mappings, at most {MAX_DEPTH} deep, can be "
            "passed in a plan or as parameters. Convert the other values."
        ) from None
    return stream.getvalue()


class _Representer(SafeRepresenter):
    """Our own class, as ruamel registers on the class and would change every other dumper in the process."""

    def represent_text(self, text: str) -> ScalarNode:
        return self.represent_scalar(f"{_TAG}str", text, style="'" if DATE_LIKE.fullmatch(text) else None)


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(Decimal, lambda out, value: out.represent_scalar("!decimal", str(value)))
_Representer.add_multi_representer(Mapping, lambda out, value: out.represent_dict(dict(value)))


def _syntax_error(origin: str, error: MarkedYAMLError) -> str:
    # The library's own text quotes the line, which may hold a password.
    mark = error.problem_mark or error.context_mark
    remedy = "Check indentation, and quote text that holds ': ', '#', '{' or a comma."
    if "'\\t'" in str(error.problem):
        remedy = "Indent with spaces, not tabs."
    begun = error.context_mark
    context = f" ({error.context} at line {begun.line + 1})" if begun and begun.line != mark.line else ""
    return f"{origin}, line {mark.line + 1}: not valid YAML: {error.problem}{context}. {remedy}"


class _Builder:
    """Expands aliases within a size budget. Keys stay as typed, so the tenant 007 is not the number 7."""

    def __init__(self, document: Document, yaml: YAML, max_bytes: int) -> None:
        self.document = document
        self.yaml = yaml
        self.max_bytes = max_bytes
        self.spent = 0

    def build(self, node: Node, path: tuple[str | int, ...]) -> Any:
        self.document.lines.setdefault(path, node.start_mark.line + 1)
        self._spend(node, path, len(path))
        if isinstance(node, ScalarNode):
            return self._scalar(node, path)
        if not isinstance(node, MappingNode):
            return [self.build(item, (*path, index)) for index, item in enumerate(node.value)]
        built = {}
        for name, (key, value) in self._entries(node, path, len(path)).items():
            self.document.lines[(*path, name)] = key.start_mark.line + 1
            self._spend(key, path, len(path))
            built[name] = self.build(value, (*path, name))
        return built

    def _spend(self, node: Node, path: KeyPath, depth: int) -> None:
        self.spent += 1 + (len(node.value.encode(errors="replace")) if isinstance(node, ScalarNode) else 0)
        if depth > MAX_DEPTH:
            raise self.document.error(path[:3], _TOO_DEEP)
        if self.spent > self.max_bytes:
            limit = self.max_bytes >> 20
            raise self.document.error(path[:1], f"over {limit} MiB with its aliases expanded. Split it.")

    def _entries(self, node: Node, path: tuple[str | int, ...], depth: int) -> dict[str, tuple[Node, Node]]:
        if not isinstance(node, MappingNode):
            raise self.document.error(path, "'<<' merges mappings only. Point it at a mapping.")
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self.document.error(path, "a key must be text. Put quotes around a {{ template }}.")
            if key.tag == f"{_TAG}merge":
                for source in [value] if isinstance(value, MappingNode | ScalarNode) else value.value:
                    entries = self._merged_entries(source, path, depth + 1)
                    merged = entries | merged
            elif key.value in own:
                self.document.lines[(*path, key.value)] = key.start_mark.line + 1
                first = own[key.value][0].start_mark.line + 1
                raise self.document.error((*path, key.value), f"already set on line {first}. Keep one.")
            else:
                own[key.value] = key, value
        return merged | own

    def _merged_entries(self, node: Node, path: tuple[str | int, ...], depth: int) -> dict[str, tuple[Node, Node]]:
        self._spend(node, path, depth)
        entries = self._entries(node, path, depth)
        self.spent += len(entries)
        return entries

    def _scalar(self, node: ScalarNode, path: KeyPath) -> Any:
        try:
            if node.tag in (f"{_TAG}str", f"{_TAG}value"):
                if node.style is None and DATE_LIKE.fullmatch(node.value):
                    self.document.dates_as_text.append(path)
                # JSON spells an emoji as two escapes.
                return node.value.encode("utf-16", "surrogatepass").decode("utf-16")
            if node.tag == "!decimal":
                return Decimal(node.value)
            value = self.yaml.constructor.construct_object(node)
            if type(value) is int and str(value) != node.value.replace("_", ""):
                self.document.codes_as_numbers[tuple(path)] = node.value
            if isinstance(value, float) and node.value[-1].isdigit():
                return exact_number(node.value)
        except (YAMLError, ValueError, ArithmeticError, KeyError):
            kind = "date" if node.tag == f"{_TAG}timestamp" else "value"
            raise self.document.error(path, f"not a valid {kind}. Correct it, or quote it as text.") from None
        if not isinstance(value, int | float | date | None):
            raise self.document.error(path, "this YAML tag is not supported. Remove it.")
        return value
