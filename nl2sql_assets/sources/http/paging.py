"""The five kinds of `paginate`, and what `has_more` and `total` add to them."""

import re
from collections.abc import Callable
from typing import Any

from nl2sql_assets.project.http_spec import Paginate
from nl2sql_assets.sources.http.call import Call
from nl2sql_assets.sources.http.json_path import JsonPath
from nl2sql_assets.sources.http.origin import Origin
from nl2sql_assets.sources.http.response import Response
from nl2sql_assets.sources.http.signs import key_to_more
from nl2sql_assets.sources.http.values import Problem, kind_of

_WHOLE_NUMBER = re.compile(r"(\d{1,18})(\.0+)?", re.ASCII)
# Some APIs never stop giving cursors. This many empty pages after `total` records are the end.
_EMPTY_PAGES_AT_TOTAL = 3


class Pager:
    """Leads through the pages of one loop item."""

    def __init__(self, spec: Paginate, origin: Origin, warn: Callable[[str], None]) -> None:
        self._spec, self._origin, self._warn = spec, origin, warn
        self._next = _path("next", spec.next)
        self._has_more = _path("has_more", spec.has_more)
        self._total_path = _path("total", spec.total)
        self._keys = str(spec.param).split(".") if spec.location == "json" else [str(spec.param)]
        self._position = self._pages = self._received = self._empty_at_total = self._fullest = 0
        self._total: int | None = None
        self._promised_more = False

    def first(self, call: Call) -> Call:
        if self._spec.type not in ("page", "offset"):
            return call
        given = call.params if self._spec.location == "params" else call.body
        for key in self._keys:
            given = given.get(key) if isinstance(given, dict) else None
        default = 1 if self._spec.type == "page" else 0
        start = next(value for value in (self._spec.start, given, default) if value is not None)
        self._position = _whole_number(start, f"the parameter '{self._spec.param}'")
        if self._spec.type == "offset":
            self._received = self._position
        return self._carrying(call, self._position)

    @property
    def is_at_total(self) -> bool:
        """Whether `total` says that all is read. Many APIs stop counting at some number, and go on."""
        return self._has_more is None and self._total is not None and self._received >= self._total

    def following(self, call: Call, response: Response, page: list[Any]) -> Call | None:
        """The call for the page after this one, if there is one."""
        records = len(page)
        if not response.is_page:
            return None
        self._pages += 1
        self._received += records
        self._read_total(response, records)
        if not self._may_have_more(response, records):
            return None
        if self._spec.type in ("page", "offset"):
            # A full page at the total may be where the API has stopped counting.
            if not records or (self._received == self._total and records < self._fullest and self._has_more is None):
                return None
            self._fullest = max(self._fullest, records)
            self._position += 1 if self._spec.type == "page" else records
            return self._carrying(call, self._position)
        following = self._pointed_at(call, response, page)
        if following is None or records:
            return following
        return self._after_empty_page(call, following)

    def shortfall(self) -> str | None:
        """Why the pages that were read cannot be all, once they have ended."""
        if self._total is not None and self._received < self._total:
            return f"paging ended after {self._received} records, short of the total of {self._total}."
        return "paging ended although has_more was true." if self._promised_more else None

    def _may_have_more(self, response: Response, records: int) -> bool:
        if self._has_more is None:
            return True
        more = self._has_more.find(response)
        if more is None and not records and self._pages > 1:
            # An API that leaves out an empty list may leave out a false as well.
            return True
        if not isinstance(more, bool):
            raise Problem(f"{self._has_more.label} gave {kind_of(more)}, not true or false. Correct the path.")
        self._promised_more = more
        return more

    def _after_empty_page(self, call: Call, following: Call) -> Call | None:
        if self.is_at_total:
            self._empty_at_total += 1
            if self._empty_at_total >= _EMPTY_PAGES_AT_TOTAL:
                return None
        # A scroll ends so. A link that leads to itself before any record is rather a fault, which Repeats reports.
        may_be_scroll = self._spec.type == "cursor" or self._received > 0
        if may_be_scroll and following.digest == call.digest:
            return None
        return following

    def _read_total(self, response: Response, records: int) -> None:
        if self._total_path is None:
            return
        total = self._total_path.find(response)
        if total is None and self._pages == 1:
            self._warn(f"{self._total_path.label} is absent from the first page. Check the path.")
        # Past the last page, some APIs report a total of 0.
        if total is not None and (records or self._total is None):
            self._total = _whole_number(total, self._total_path.label)

    def _pointed_at(self, call: Call, response: Response, page: list[Any]) -> Call | None:
        if self._next:
            pointer, place = self._next.find(response), self._next.label
        elif self._spec.header:
            pointer, place = response.headers.get(self._spec.header), f"the header {self._spec.header}"
        else:
            pointer, place = response.next_link(), "a next link in the Link header"
            if pointer is None and response.may_hide_next_link():
                raise Problem(
                    "the Link header names a next page, but does not follow RFC 8288. Use another paginate type."
                )
        if pointer is None and self._pages == 1 and (not self._next or self._next.is_absent(response)):
            if sign := sign_of_more(response, page, self._spec.next):
                raise Problem(f"{place} is absent from the first page, which has {sign}. Correct paginate.")
            if self._next:
                self._warn(f"{place} is absent from the first page, so no other was read. Check the path.")
        if pointer is False or pointer in (None, "", [], {}):
            return None
        if self._spec.type == "cursor":
            return self._carrying(call, pointer)
        if type(pointer) is not str:
            raise Problem(f"next gave {kind_of(pointer)}, not a URL. Correct the path, or use type: cursor.")
        following = call.at(self._origin.follow(pointer, response.url))
        self._origin.target(following.url, "the link to the next page")
        return following

    def _carrying(self, call: Call, value: Any) -> Call:
        if self._spec.location == "params":
            return call.overlaid(params=self._nested(value))
        # Blanked first, so that a cursor that is an object replaces the last one and is not merged with it.
        return call.overlaid(body=self._nested(None)).overlaid(body=self._nested(value))

    def _nested(self, value: Any) -> Any:
        for key in reversed(self._keys):
            value = {key: value}
        return value


def sign_of_more(response: Response, records: list[Any], wanted: str | None = None) -> str | None:
    """In words that are safe to log."""
    if key := key_to_more(response.fields, records, wanted):
        return f"the key '{key:.100}'"
    return 'a Link header with rel="next"' if response.next_link() or response.may_hide_next_link() else None


def _path(key: str, text: str | None) -> JsonPath | None:
    return None if text is None else JsonPath(key, text)


def _whole_number(value: Any, what: str) -> int:
    if digits := _WHOLE_NUMBER.fullmatch(str(value)):
        return int(digits[1])
    raise Problem(f"{what} gave {kind_of(value)} that is not a count. Make it a whole number, 0 or more.")
