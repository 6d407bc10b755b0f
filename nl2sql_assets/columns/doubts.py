"""Columns that stay text though they hold numbers or dates, and what may not be done with them."""

from nl2sql_assets.columns.origins import Origin

DOUBTS: dict[Origin | None, str] = {
    Origin.NUMBERS_IN_DOUBT: "its marks may group thousands or start a fraction. Set options.decimal to '.' or ','.",
    Origin.DATES_IN_DOUBT: "its dates may have the day or the month first. "
    "Set options.date_format, such as %d/%m/%Y, or read it with strptime.",
    Origin.NOT_IN_ORDER: "its values look like numbers or dates, but no one spelling fits them all. Correct the odd "
    "ones, use TRY_CAST or try_strptime, or give it types: text. For a file, set options.decimal or date_format.",
}
# Of the warnings on a file's columns.
CODES: dict[Origin | None, str] = {
    Origin.NUMBERS_IN_DOUBT: "unclear_numbers",
    Origin.DATES_IN_DOUBT: "unclear_dates",
    Origin.NOT_IN_ORDER: "mixed_spellings",
}


def may_be_matched(origin: Origin | None) -> bool:
    """Text that only has no order is still equal where it is the same."""
    return origin not in (Origin.NUMBERS_IN_DOUBT, Origin.DATES_IN_DOUBT)


def in_doubt(column: object, origin: Origin | None) -> str:
    use = "cannot be put in order" if may_be_matched(origin) else "can only be shown"
    return f"The column '{column}' {use}, as {DOUBTS[origin]}"
