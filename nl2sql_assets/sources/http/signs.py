"""What a body says beside its records: that there are more, or that the call has failed after all."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_MOST_DEPTH = 4
# Keys, in lower case and without punctuation.
_MORE = re.compile(
    r"(odata)?next(url|uri|link|page|pageurl|pageuri|cursor|token|pagetoken|offset|recordsurl)?|has(more|next)(page|pages)?"
)
_OUTCOME = re.compile(r"ok|success|status|statuscode|code|errcode|errorcode|result|message|msg|errmsg|detail")
_FAILED = ("error", "fail", "failed", "failure")


def key_to_more(fields: Mapping[str, Any], records: list[Any], wanted: str | None = None) -> str | None:
    """The path of a key that points on to another page, or that has a value and is a misspelling of `wanted`."""
    last_key = _plain(re.split(r"[.\[]", wanted)[-1]) if wanted else None
    found = [(path, _plain(key), value) for path, key, value in _beside(fields, records)]
    # Many APIs give a cursor with their last page too.
    if any(key.startswith("has") and _MORE.fullmatch(key) and value is False for _, key, value in found):
        return None
    return next((path for path, key, value in found if value and (key == last_key or _MORE.fullmatch(key))), None)


def keys_of_failure(fields: Mapping[str, Any], records: list[Any] | None, last_page: Mapping[str, Any]) -> set[str]:
    """The top-level keys by which a response that has the status of a page says that it is none, or not a whole one."""
    if records and records[0] == fields:
        return set()
    keys = {"errors"} if isinstance(fields.get("errors"), list) and fields["errors"] not in ([], records) else set()
    if records:
        return keys
    keys |= {key for key in ("error", "errors") if fields.get(key)}
    keys |= {key for key in ("ok", "success") if fields.get(key) is False}
    keys |= {key for key in ("status", "result") if str(fields.get(key)).lower() in _FAILED}
    if records is None and last_page:
        keys |= {
            key
            for key, value in fields.items()
            if value and value != last_page.get(key) and (key not in last_page or _OUTCOME.fullmatch(_plain(key)))
            if key not in last_page or not isinstance(value, dict | list)
        }
    return keys


def _beside(value: Any, records: list[Any], path: str = "", depth: int = 0) -> Iterator[tuple[str, str, Any]]:
    if isinstance(value, dict) and depth < _MOST_DEPTH and not (records and value == records[0]):
        for key, item in value.items():
            if item is not records:
                yield path + key, key, item
                yield from _beside(item, records, f"{path}{key}.", depth + 1)


def _plain(key: str) -> str:
    return re.sub(r"[\W_]", "", key).lower()
