"""The codes of the warnings that releases before 0.3.0 stored, which had only their wording."""

import re

_CODES = {
    r"max_rows .* The artifact is truncated\.$": "max_rows_reached",
    r"max_pages .* The artifact is truncated\.$": "max_pages_reached",
    r"The artifact is truncated\.$": "api_ended_early",
    r"records may be missing|is absent from the first page|Link header|taken as (all|empty)": "api_rows_missing",
    r"^[A-Z]{3,7} \S": "api_response",
    r"^(Table|Column) '": "file_doubt",
    r"^Stored as text": "stored_as_text",
    r"^The name '.*' is (repeated|taken)": "renamed",
    r"so matched nothing": "keys_unmatched",
    r"no time zone": "taken_as_utc",
    r"^Only '.*' has this column": "column_on_one_side",
    r"FLOAT values rounded": "float_rounded",
    r"^The server raised warnings": "server_warnings",
    r"may be an hour early": "unclear_hour",
    r"^'localtime'": "machine_zone",
    r"rows had no columns": "empty_rows",
    r"^The watermark": "watermark_stays",
}


def code_of(message: str) -> str:
    return next((code for pattern, code in _CODES.items() if re.search(pattern, message)), "other")
