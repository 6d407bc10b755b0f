"""Numbers as people write them: with either decimal mark, grouped, in brackets, or as money or percent."""

from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.casts import cast_exact
from nl2sql_assets.columns.origins import Origin
from nl2sql_assets.columns.rule import measure
from nl2sql_assets.columns.variants import NUMBER
from nl2sql_assets.project.type_names import MAX_DIGITS
from nl2sql_assets.sources.files.cells import all_match

# A leading zero belongs to a code, and would be lost.
_WHOLE = r"(?:0|[1-9]\d*)"
_CURRENCY = r"[$€£¥₹]|USD|EUR|GBP|CHF"
_SPACE = "[ \u00a0\u202f]?"
# A sheet's numbers that need more would leave a sum no room. They were floats to begin with.
_MOST_CELL_DIGITS = 30


def _pattern(mark: str, *, is_given: bool) -> str:
    other = "," if mark == "." else r"\."
    groups = [other, "['’]", "[\u00a0\u202f]"]
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+" for group in groups)
    if mark == ".":
        grouped += r"|[1-9]\d?(?:,\d\d)+,\d{3}"
    fraction = rf"[{mark}]\d+"
    # With no fraction, digits in threes may as well be a phone number.
    spaced = rf"[1-9]\d{{0,2}}(?: \d{{3}})+(?:{fraction}){'?' * is_given}"
    number = rf"(?:(?:{_WHOLE}|{grouped})(?:{fraction})?|{fraction}|{spaced})"
    # An exponent needs a fraction or a sign, as 1E5 is more often a code.
    scientific = rf"-?(?:{_WHOLE}?{fraction}[eE][+-]?|{_WHOLE}[eE][+-])\d{{1,3}}"
    before, after = rf"(?:(?:{_CURRENCY}){_SPACE})?", rf"(?:{_SPACE}(?:%|{_CURRENCY}))?"
    signed = (rf"[-−+]?{before}{number}", rf"{before}[-−]{number}", rf"{before}\({number}\)")
    return "|".join([scientific, *(each + after for each in signed), rf"\({before}{number}{after}\)", f"{number}-"])


@dataclass
class _Reading:
    mark: str
    pattern: str
    digits: int = 0
    places: int = 0
    is_int: bool = True
    # Whether all values so far were digits and the mark alone, which saves passes over them.
    are_bare: bool = True

    def plain(self, values: pa.Array, *, are_bare: bool = False) -> pa.Array:
        """With a point, a minus and an exponent, and nothing else."""
        if not are_bare:
            is_scientific = pc.match_substring_regex(values, r"\d[eE][+-]?\d")
            sign = pc.if_else(pc.match_substring_regex(values, "[-−(]"), "-", "")
            digits = pc.replace_substring_regex(values, rf"[^\d{self.mark}]", "")
            exponent = pc.if_else(pc.match_substring(values, "%"), "e-2", "")
            values = pc.if_else(is_scientific, values, pc.binary_join_element_wise(sign, digits, exponent, ""))
        return values if self.mark == "." else pc.replace_substring(values, ",", ".")

    def see(self, plain: pa.Array) -> None:
        digits, places = measure(NUMBER, plain) or (MAX_DIGITS + 1, 0)
        self.digits, self.places = max(self.digits, digits), max(self.places, places)
        self.is_int = self.is_int and not places and all_match(plain, r"-?\d+")
        self.is_int = self.is_int and (digits < 19 or not cast_exact(plain, pa.int64()).null_count)


class Numbers:
    """Reads a column with each decimal mark, for as long as all its values allow."""

    def __init__(self, mark: str | None, *, are_cells: bool = False) -> None:
        """`are_cells` says that a sheet held them as numbers."""
        self._readings = [_Reading(each, _pattern(each, is_given=bool(mark))) for each in mark or ".,"]
        self._are_cells = are_cells
        self._units: set[str] = set()
        # Of the values that the two readings take differently, as 1.200 or 1,200.
        self._unclear_marks: set[str] = set()
        self._has_bare_plus = self._has_minus = False
        self.are_plain_wholes = True

    @property
    def has_decimal_comma(self) -> bool:
        return self._readings[0].mark == "," and bool(self._readings[0].places)

    @property
    def type(self) -> pa.DataType | None:
        """None if they are no numbers after all."""
        reading = self._readings[0]
        # Dialling codes, or amounts that cannot be added up.
        if (self._has_bare_plus and not self._has_minus) or len(self._units - {""}) > 1 or self._units >= {"", "%"}:
            return None
        if self._are_cells and reading.digits + reading.places > _MOST_CELL_DIGITS:
            return pa.float64()
        if reading.digits + reading.places > MAX_DIGITS:
            return None
        return pa.int64() if reading.is_int else pa.decimal128(MAX_DIGITS, reading.places)

    def see(self, values: pa.Array) -> bool:
        if all_match(values, r"-?(?:0|[1-9]\d{0,17})"):
            longest = pc.max(pc.binary_length(pc.ascii_ltrim(values, "-0"))).as_py()
            for reading in self._readings:
                reading.digits = max(reading.digits, longest)
            self._has_minus |= bool(pc.starts_with(values, "-").true_count)
            self._units |= {""} if longest else set()
            return True
        self.are_plain_wholes = self.are_plain_wholes and all_match(values, f"-?{_WHOLE}")
        bare = {each.mark: all_match(values, rf"-?{_WHOLE}(?:[{each.mark}]\d+)?") for each in self._readings}
        self._readings = [each for each in self._readings if bare[each.mark] or all_match(values, each.pattern)]
        if not self._readings:
            return False
        plain = [reading.plain(values, are_bare=bare[reading.mark]) for reading in self._readings]
        for reading, texts in zip(self._readings, plain, strict=True):
            reading.see(texts)
            reading.are_bare &= bare[reading.mark]
        if len(plain) > 1:
            unclear = values.filter(pc.not_equal(*plain))
            self._unclear_marks |= {mark for mark in ".," if pc.match_substring(unclear, mark).true_count}
        self._see_signs(values, are_bare=any(bare.values()))
        return True

    def doubt(self, *, suggests_decimal_comma: bool) -> Origin | None:
        if len(self._readings) == 1 or not self._unclear_marks:
            return None
        if self._unclear_marks == {","} and self._units & {"$", "£", "USD", "GBP"}:
            return None
        # Where nothing speaks of commas, a point is what programs write.
        is_point = self._unclear_marks == {"."} and not suggests_decimal_comma and self._units <= {"", "%"}
        return None if is_point else Origin.NUMBERS_IN_DOUBT

    def convert(self, values: pa.Array) -> pa.Array:
        reading = self._readings[0]
        plain = reading.plain(values, are_bare=reading.are_bare)
        return plain.cast(self.type) if reading.are_bare or self.type == pa.float64() else cast_exact(plain, self.type)

    def value_of(self, text: str) -> Decimal | None:
        """Of a cell that was not shown to it."""
        cell = pa.array([text])
        reading = next((each for each in self._readings if all_match(cell, each.pattern)), None)
        return Decimal(reading.plain(cell)[0].as_py()) if reading else None

    def _see_signs(self, values: pa.Array, *, are_bare: bool) -> None:
        self._has_minus |= any(pc.starts_with(values, minus).true_count for minus in "-−")
        if are_bare:
            self._units.add("")
            return
        self._has_bare_plus |= bool(pc.match_substring_regex(values, r"^\+[\d ]+$").true_count)
        units = pc.struct_field(
            pc.extract_regex(values.filter(pc.not_equal(values, "0")), f"(?P<unit>%|{_CURRENCY})"), 0
        )
        self._units |= set(units.fill_null("").unique().to_pylist())
