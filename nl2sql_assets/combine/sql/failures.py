"""DuckDB's errors as ours. Its words go on only where no row can be in them."""

import re
from collections.abc import Sequence

import duckdb
import pyarrow as pa

from nl2sql_assets.errors import CombineError

# An error that comes while batches are fetched has passed through Arrow.
FAILURES = (duckdb.Error, pa.ArrowException, OSError)
TOO_MANY_PLACES = "a step needs more places"
_CONDITIONS = (
    (f"Invalid Input Error: {TOO_MANY_PLACES}", "a recursive query gains places at each step. Round each step's value"),
    (r"Invalid Input Error: Division by zero", "a division by zero. Divide by NULLIF(x, 0)"),
    (
        r"Out of Range Error: .*(Overflow|overflow|out of range)",
        "a number or date overflowed its type. Integers hold 64 bits, and decimals 38 digits: "
        "CAST the operands AS DECIMAL(38,0) or AS DOUBLE",
    ),
    (r"Out of Range Error: .*(logarithm|square root)", "a logarithm or root of a number that has none. Filter it out"),
    (r"Out of Range Error", "a value is out of the range of a function or type. Filter it out, or use TRY(…)"),
    (
        r"Conversion Error",
        "a value does not fit a CAST, or the type of what it is compared with. Correct it, or use TRY_CAST",
    ),
    (
        r"Invalid Input Error: More than one row",
        "a sub-query that stands for one value gave several rows. Aggregate it, or add LIMIT 1",
    ),
    (r"Invalid Input Error: Could not parse string", "a text does not fit its format. Correct it, or use try_strptime"),
    (r"Invalid Input Error: Malformed JSON", "a text is not JSON. Filter by json_valid(…)"),
    (r"Out of Memory Error", "it ran out of memory or scratch space. Filter or aggregate in the sub-queries"),
    (r"IO Error|Permission Error", "a file could not be read or written. Check the store and the scratch disk"),
    (r"[\w ]*Error: .*([Pp]arquet|TProtocol|[Ss]nappy)", "an artifact is damaged. Run the plan again"),
    (r"Invalid Input Error", "a function refused one of its arguments. Filter such rows out, or use TRY(…)"),
)
# Those that no type of an input can cause or cure.
_MISTAKEN_NAME = re.compile(
    r"Catalog Error|Binder Error: (Referenced (column|table)|Ambiguous reference|"
    r".* does not have a column named|Column .* (does not exist|not found)|column .* must appear in the GROUP BY)"
)


def in_duckdbs_words(error: Exception) -> CombineError:
    """For an error from before any row was read."""
    words = " ".join(str(error).partition("\n\nLINE ")[0].split())
    return CombineError(f"{words[:500].rstrip('.')}{'…' if len(words) > 500 else ''}")


def in_our_words(error: Exception, texts: Sequence[str] = ()) -> CombineError:
    """`texts` are those that stand in the SQL, and so may be quoted."""
    first_line = str(error).partition("\n")[0]
    for text in texts if first_line.startswith("Conversion Error") else ():
        if f'"{text}"' in first_line or f"'{text}'" in first_line:
            return CombineError(
                f"the text '{text[:100]}' does not fit a CAST, or what it is compared with. Correct it."
            )
    for pattern, condition in _CONDITIONS:
        if re.match(pattern, str(error)):
            return CombineError(f"{condition}.")
    return CombineError(f"DuckDB raised {type(error).__name__}. Try the SQL on its inputs in DuckDB to see the values.")


def is_mistaken_name(error: Exception) -> bool:
    return bool(_MISTAKEN_NAME.match(str(error)))


def is_out_of_memory(error: Exception) -> bool:
    return str(error).startswith("Out of Memory Error")
