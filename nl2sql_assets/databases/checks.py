"""Checks for the column types that would change a value without a word."""

import json
import re
from collections.abc import Callable, Iterable
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.databases.column_type import Check

_ESCAPED_NUL = re.compile(r"(?<!\\)(\\\\)*\\u0000")


def matching(pattern: str, rule: str) -> Check:
    return Check(rule, lambda values: pc.match_substring_regex(values, pattern))


def one_of(members: list[str]) -> Check:
    return Check("It takes only its members, as they are spelled", lambda values: pc.is_in(values, pa.array(members)))


def some_of(members: list[str]) -> Check:
    def is_kept(text: str) -> bool:
        given = text.split(",")
        return text == ",".join(member for member in members if member in given)

    return _each("It takes only its members, each once and in their order, with commas between", is_kept)


def at_most_bytes(limit: int) -> Check:
    return Check(f"It holds {limit} bytes", lambda values: pc.less_equal(pc.binary_length(values), limit))


def exactly_bytes(size: int) -> Check:
    return Check(f"It would pad the value to {size} bytes", lambda values: pc.equal(pc.binary_length(values), size))


def padded_to(width: int | None) -> Check:
    """For char(n), which takes spaces at the end for padding. A value that is padded already loses nothing."""

    def passes(values: pa.Array) -> pa.Array:
        is_full = pc.equal(pc.utf8_length(values), width or 0)
        return pc.or_(is_full, pc.invert(pc.ends_with(values, " ")))

    return Check("It does not keep spaces at the end", passes)


def _each(rule: str, is_kept: Callable[[str], bool]) -> Check:
    def passes(values: pa.Array) -> pa.Array:
        return pa.array([text is None or is_kept(text) for text in values.to_pylist()], pa.bool_())

    return Check(rule, passes)


def _is_json(text: str, read_integer: Callable[[str], object], read_fraction: Callable[[str], object]) -> bool:
    try:
        json.loads(text, parse_int=read_integer, parse_float=read_fraction, object_pairs_hook=_no_repeated_key)
    except (ValueError, ArithmeticError, RecursionError):
        return False
    return True


def _no_repeated_key(pairs: Iterable[tuple[str, object]]) -> None:
    keys = [key for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise ValueError


def _integer_of_64_bits(number: str) -> None:
    if not -(2**63) <= int(number) < 2**64:
        raise ValueError


def _double(number: str) -> None:
    if Decimal(repr(float(number))) != Decimal(number):
        raise ValueError


NO_NUL = Check("PostgreSQL cannot store the NUL character", lambda values: pc.invert(pc.match_substring(values, "\0")))
JSONB = _each(
    "It takes only JSON with no repeated key and no NUL character",
    lambda text: _is_json(text, str, str) and not _ESCAPED_NUL.search(text),
)
MYSQL_JSON = _each(
    "It takes only JSON with no repeated key, whose numbers are 64-bit integers or floats",
    lambda text: _is_json(text, _integer_of_64_bits, _double),
)
