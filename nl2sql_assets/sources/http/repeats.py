"""Keeping a sub-query from reading the same records twice."""

import hashlib
from typing import Any

from nl2sql_assets.sources.http.call import Call
from nl2sql_assets.sources.http.response import Response
from nl2sql_assets.sources.http.transport import Unreachable
from nl2sql_assets.sources.http.values import Problem


class Repeats:
    """No call is made twice, except by a scroll API: the server keeps the place, and one call gives page after page."""

    def __init__(self) -> None:
        self._made: set[bytes] = set()
        self.start_item()

    def start_item(self) -> None:
        self._last_call = b""
        self._last_was_resent = False
        self._first_records: list[Any] = []
        self._last_records: list[Any] = []
        self._scrolled: set[bytes] = set()

    def goes_round(self, call: Call) -> bool:
        is_scroll = call.digest == self._last_call and self._last_records
        return call.digest in self._made and not is_scroll

    def starts_over(self, records: list[Any]) -> bool:
        """Asked for what lies past the end, some servers give the first page, and some the last records again."""
        return bool(records) and (records == self._first_records or records[-1:] == self._last_records[-1:])

    def check_call(self, call: Call) -> None:
        if self.goes_round(call):
            raise Problem(
                "this call repeats an earlier one, and would read the same records again. "
                "Check that each page and each loop item changes the call."
            )

    def check_page(self, call: Call, response: Response, records: list[Any]) -> None:
        if records and records == self._last_records:
            raise Problem(
                "the page is identical to the one before, so the server seems to ignore the paging parameter. "
                "Check that parameter's name."
            )
        if call.digest == self._last_call:
            self._check_scroll(response, records)
        self._made.add(call.digest)
        self._last_call, self._last_was_resent, self._last_records = call.digest, response.was_resent, records
        self._first_records = self._first_records or records

    def _check_scroll(self, response: Response, records: list[Any]) -> None:
        if response.was_resent or self._last_was_resent:
            raise Unreachable(
                "an answer was lost, and as the cursor stays the same, its page cannot be asked for again. "
                "Set retries on the sub-query, which start it from its first page."
            )
        self._scrolled.add(_digest(self._last_records))
        if _digest(records) in self._scrolled:
            raise Problem(
                "this call repeats an earlier one, and gave the records of an earlier page. "
                "Check that the cursor is sent as the API expects."
            )


def _digest(records: list[Any]) -> bytes:
    return hashlib.blake2b(ascii(records).encode(), digest_size=12).digest()
