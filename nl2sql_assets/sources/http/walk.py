"""Walking through an HTTP sub-query: each loop item, and each of its pages."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.sources.http.call import Call
from nl2sql_assets.sources.http.client import Client, Send
from nl2sql_assets.sources.http.items import input_names
from nl2sql_assets.sources.http.json_path import JsonPath
from nl2sql_assets.sources.http.paging import Pager, sign_of_more
from nl2sql_assets.sources.http.repeats import Repeats
from nl2sql_assets.sources.http.response import Response
from nl2sql_assets.sources.http.rules import Effects, Rules, Turn
from nl2sql_assets.sources.http.signs import keys_of_failure
from nl2sql_assets.sources.http.templates import Scope, render, render_path, template
from nl2sql_assets.sources.http.values import Problem, kind_of
from nl2sql_assets.sources.protocol import Reading
from nl2sql_assets.streaming.batches import SourceReport

_MAX_WARNINGS = 20
_CUTS = ("max_rows_reached", "max_pages_reached", "api_ended_early")
# How servers refuse a cursor that leads past the end.
_NO_SUCH_PAGE = (400, 404, 410, 416, 422)


class Walk:
    """Without `effects` it is a rehearsal, which makes the same calls and leaves no trace."""

    def __init__(self, reading: Reading, scope: Scope, client: Client, effects: Effects | None = None) -> None:
        assert reading.query.http is not None
        self._query, self._http, self._cap = reading.query, reading.query.http, reading.cap
        self._scope, self._client, self._effects = scope, client, effects
        self._send: Send = client.send
        self._report = effects.outlets.report if effects else SourceReport()
        self._rules = Rules(reading, client.origin, effects)
        self._records = JsonPath("records", self._http.records or "@")
        self._input_names = input_names(self._query)
        self._capped = False
        self._repeats = Repeats()
        # The top-level fields of this loop item's pages that had the list of records.
        self._page_fields: dict[str, Any] | None = None
        self._node_id = reading.node_id
        self._warned: set[str] = set()
        self._rows = self._pages = self._unsunk_pages = self._unsunk_rows = 0
        self._last: Response | None = None
        # Paths that a server supplied may hold cursors or row values, so calls go by the plan's path.
        self._path = self._written_path = self._http.path.partition("?")[0]
        self._item_number = self._page = 0

    @property
    def place(self) -> str:
        """The current call, in words that are safe to log."""
        item = f", loop item {self._item_number}" if self._item_number else ""
        page = f", page {self._page}" if self._page else ""
        return f"{self._http.method} {self._path:.200}{item}{page}"

    def turns(self, items: list[Any], sender: Callable[[int], Send]) -> Iterator[Turn]:
        for index, item in enumerate(items):
            if self._query.loop:
                self._path, self._item_number, self._page = self._written_path, index + 1, 0
            yield from self.item_turns(item, sender(index))
            if self._capped:
                self._truncate("max_rows_reached", f"reading stopped at max_rows ({self._cap}) with more to come.")
                break
        if self._unsunk_pages and any(action.sink for rule in self._query.case for action in rule.then):
            message = (
                f"{self._unsunk_pages} of {self._pages} pages ({self._unsunk_rows} records) matched no rule with a "
                "sink, so they are in the artifact but were left out of the table."
            )
            self._report.warnings.append(ColumnWarning("pages_not_sunk", None, message))

    def summary(self) -> dict[str, Any]:
        return {
            "url": self._client.origin.address(self._path).partition("?")[0][:500],
            "status_code": self._last.status if self._last else None,
            "pages": self._pages,
            "headers": self._last.reported_headers() if self._last else {},
        }

    def item_turns(self, item: Any, send: Send) -> Iterator[Turn]:
        self._send = send
        scope = self._scope
        if self._query.loop:
            scope = {**scope, self._query.loop.iterator: item}
        paginate = self._query.paginate
        pager = Pager(paginate, self._client.origin, partial(self._warn, "api_rows_missing")) if paginate else None
        first = self._first_call(scope)
        call: Call | None = pager.first(first) if pager else first
        self._repeats.start_item()
        self._page_fields = None
        while call is not None:
            if self._page == self._query.max_pages:
                self._truncate(
                    "max_pages_reached", f"reading stopped at max_pages ({self._page}), and there may be more."
                )
                return
            self._page += 1
            at_total = pager is not None and pager.is_at_total
            turn = self._past_total(call) if at_total else self._fetch(call)
            if turn is None:
                return
            received = turn.records
            self._repeats.check_page(call, turn.response, turn.records)
            # Rules that were written for the counted pages do not expect an empty one after them.
            is_blank = turn.response.succeeded and not turn.records and not turn.fault
            if not (at_total and is_blank):
                turn.records = self._within_cap(turn.records)
                if self._effects:
                    turn.records = self._effects.column.added(item, turn.records, partial(self._warn, "api_response"))
                self._settle(turn, scope)
                yield turn
            if self._capped:
                return
            if pager is None:
                self._refuse_unread_pages(turn.response, received)
            call = pager.following(call, turn.response, received) if pager else turn.retry
        if pager and (shortfall := pager.shortfall()):
            self._truncate("api_ended_early", shortfall)

    def _first_call(self, scope: Scope) -> Call:
        http = self._http
        path = render_path(http.path, scope)
        if not template(http.path, True).may_show_rows(self._input_names):
            self._path = path.partition("?")[0]
        return Call(http.method, self._client.origin.address(path), is_form=http.form is not None).overlaid(
            params=render(http.params, scope), body=render(http.content, scope), headers=render(http.headers, scope)
        )

    def _fetch(self, call: Call) -> Turn:
        self._repeats.check_call(call)
        self._last = self._send(call)
        self._pages += self._last.succeeded
        turn = Turn(call, self._last, [])
        if turn.response.is_page:
            self._read_records(turn)
        return turn

    def _past_total(self, call: Call) -> Turn | None:
        """Asks on, as many APIs stop counting at some number. None if that turns out to lead nowhere new."""
        if self._repeats.goes_round(call):
            return None
        turn = self._fetch(call)
        if turn.response.status in _NO_SUCH_PAGE:
            is_counted = self._query.paginate is not None and self._query.paginate.type in ("page", "offset")
            if not (is_counted and turn.response.status in (404, 416)):
                answer = turn.response.status_line
                self._warn("api_rows_missing", f"the server answered {answer} past its total, which is taken as all.")
            return None
        return None if self._repeats.starts_over(turn.records) else turn

    def _read_records(self, turn: Turn) -> None:
        found, fields = self._records.find(turn.response), turn.response.fields
        records = found if isinstance(found, list) else None
        keys = keys_of_failure(fields, records, self._page_fields or {})
        if keys:
            turn.fault = (
                f"the response's '{min(keys):.100}' says that the call has failed, so records may be missing. "
                f"Correct the call, or add a case rule that tests response.data.{min(keys):.100}."
            )
        elif records is not None:
            self._page_fields = {**(self._page_fields or {}), **fields}
        elif self._http.records is None:
            turn.fault = f"the body is {kind_of(found)}, not a list. Set records to the path of its list."
        elif found is not None or self._page_fields is None:
            turn.fault = f"{self._records.label} gave {kind_of(found)}, not a list. Correct the path."
        turn.records = records or []
        turn.telling_keys = keys
        if keys and records is None and "errors" not in keys:
            turn.telling_keys = keys | set(re.findall(r"\w+", self._http.records or ""))

    def _refuse_unread_pages(self, response: Response, records: list[Any]) -> None:
        query = self._query
        if any(action.retry for rule in query.case for action in rule.then) or not response.is_page:
            return
        if (sign := sign_of_more(response, records)) is None:
            return
        if not (query.allow_truncated or "max_pages" in query.model_fields_set or query.max_rows == self._rows):
            raise Problem(
                f"there are more pages, as the answer has {sign}. Add paginate, or max_pages: 1 for the first."
            )
        code = "max_rows_reached" if query.max_rows == self._rows else "max_pages_reached"
        self._truncate(code, "only the first page was read, as there is no paginate.")

    def _within_cap(self, records: list[Any]) -> list[Any]:
        if self._cap is not None and self._rows + len(records) > self._cap:
            records, self._capped = records[: self._cap - self._rows], True
        self._rows += len(records)
        return records

    def _settle(self, turn: Turn, scope: Scope) -> None:
        self._rules.apply(turn, scope)
        if not turn.response.succeeded and not turn.matched:
            raise self._client.refusal(turn.response)
        if turn.fault and not turn.matched:
            raise Problem(turn.fault)
        if turn.response.is_transient:
            self._warn(
                "api_rows_missing", f"a rule accepted the status {turn.response.status}, so records may be missing."
            )
        if "errors" in turn.telling_keys:
            self._warn_once("api_rows_missing", "the response lists errors, so records may be missing or incomplete.")
        if turn.response.repeats_a_key:
            self._warn_once("api_response", "an object repeats a key, and only its last value is kept.")
        if turn.records and not turn.sunk:
            self._unsunk_pages += 1
            self._unsunk_rows += len(turn.records)

    def _truncate(self, code: str, reason: str) -> None:
        self._report.truncated = True
        self._warn(code, f"{reason} Sub-query '{self._node_id}' is truncated.")

    def _warn_once(self, code: str, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._warn(code, f"{message} Later pages may be the same.")

    def _warn(self, code: str, message: str) -> None:
        warnings = self._report.warnings
        # Whether the rows may be used goes by the codes of the cuts.
        if len(warnings) < _MAX_WARNINGS or (code in _CUTS and all(each.code != code for each in warnings)):
            warnings.append(ColumnWarning(code, None, f"{self.place}: {message}"))
        elif len(warnings) == _MAX_WARNINGS:
            warnings.append(ColumnWarning("api_response", None, "Further warnings about paging are left out."))
