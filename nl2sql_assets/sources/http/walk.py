"""Walking through an HTTP sub-query: each loop item, and each of its pages."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.sources.http.call import Call
from nl2sql_assets.sources.http.client import Client, Send
from nl2sql_assets.sources.http.items import input_names
from nl2sql_assets.sources.http.json_path import JsonPath
from nl2sql_assets.sources.http.paging import Pager
from nl2sql_assets.sources.http.repeats import Repeats
from nl2sql_assets.sources.http.response import Response
from nl2sql_assets.sources.http.rules import Effects, Rules, Turn
from nl2sql_assets.sources.http.templates import Scope, render, render_path, template
from nl2sql_assets.sources.http.values import Problem, kind_of
from nl2sql_assets.sources.protocol import Reading
from nl2sql_assets.streaming.batches import SourceReport

_MAX_WARNINGS = 20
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
        # The top-level keys of this loop item's pages that had the list of records.
        self._page_keys: set[str] | None = None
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
        self._page_keys = None
        while call is not None:
            if self._page == self._query.max_pages:
                self._truncate(
                    "max_pages_reached", f"reading stopped at max_pages ({self._page}), and there may be more."
                )
                return
            self._page += 1
            at_total = pager is not None and pager.is_at_total
            turn = self._past_total(call, scope) if at_total else self._fetch(call, scope)
            if turn is None:
                return
            received = len(turn.records)
            self._repeats.check_page(call, turn.response, turn.records)
            # Rules that were written for the counted pages do not expect an empty one after them.
            is_blank = turn.response.succeeded and not turn.records and not turn.has_graphql_errors
            if not (at_total and is_blank):
                turn.records = self._within_cap(turn.records)
                if self._effects:
                    turn.records = self._effects.column.added(item, turn.records, partial(self._warn, "api_response"))
                self._settle(turn, scope)
                yield turn
            if self._capped:
                return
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

    def _fetch(self, call: Call, scope: Scope) -> Turn:
        self._repeats.check_call(call)
        self._last = self._send(call)
        self._pages += self._last.succeeded
        turn = Turn(call, self._last, [])
        if turn.response.is_page:
            turn.records = self._records_of(turn, scope)
        return turn

    def _past_total(self, call: Call, scope: Scope) -> Turn | None:
        """Follows a cursor that outlives `total`. None if it turns out to lead nowhere new."""
        if self._repeats.goes_round(call):
            return None
        turn = self._fetch(call, scope)
        if turn.response.status in _NO_SUCH_PAGE:
            self._warn(
                "api_rows_missing",
                f"the server answered {turn.response.status_line} to its own cursor, so total is taken as all.",
            )
            return None
        return None if self._repeats.starts_over(turn.records) else turn

    def _records_of(self, turn: Turn, scope: Scope) -> list[Any]:
        response = turn.response
        records = self._records.find(response)
        if isinstance(records, list):
            self._page_keys = {*(self._page_keys or ()), *response.fields}
            return records
        if turn.has_graphql_errors:
            return []
        reports_failure = response.fields.get("error") or response.fields.get("errors")
        if records is None and self._page_keys is not None and not reports_failure:
            if response.fields.keys() - self._page_keys:
                self._warn(
                    "api_rows_missing", "the page has no list, and keys that earlier pages lack. It is taken as empty."
                )
            return []
        if planned := self._rules.planned_failure(response, scope):
            raise planned
        if self._http.records is None:
            raise Problem(f"the body is {kind_of(records)}, not a list. Set records to the path of its list.")
        raise Problem(f"{self._records.label} gave {kind_of(records)}, not a list. Correct the path.")

    def _within_cap(self, records: list[Any]) -> list[Any]:
        if self._cap is not None and self._rows + len(records) > self._cap:
            records, self._capped = records[: self._cap - self._rows], True
        self._rows += len(records)
        return records

    def _settle(self, turn: Turn, scope: Scope) -> None:
        self._rules.apply(turn, scope)
        if not turn.response.succeeded and not turn.matched:
            raise self._client.refusal(turn.response)
        if turn.has_graphql_errors and not turn.matched:
            raise Problem(
                "the response lists GraphQL errors, so its data may be incomplete. "
                "Correct the query, or add a case rule that tests response.data.errors."
            )
        if turn.response.is_transient:
            self._warn(
                "api_rows_missing", f"a rule accepted the status {turn.response.status}, so records may be missing."
            )
        if turn.response.lists_errors and "errors" not in (self._http.records or ""):
            self._warn_once("api_rows_missing", "the response lists errors, so records may be missing or incomplete.")
        if turn.response.repeats_a_key:
            self._warn_once("api_response", "an object repeats a key, and only its last value is kept.")
        if turn.records and not turn.sunk:
            self._unsunk_pages += 1
            self._unsunk_rows += len(turn.records)

    def _truncate(self, code: str, reason: str) -> None:
        self._report.truncated = True
        self._warn(code, f"{reason} The artifact is truncated.")

    def _warn_once(self, code: str, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._warn(code, f"{message} Later pages may be the same.")

    def _warn(self, code: str, message: str) -> None:
        warnings = self._report.warnings
        if len(warnings) < _MAX_WARNINGS:
            warnings.append(ColumnWarning(code, None, f"{self.place}: {message}"))
        elif len(warnings) == _MAX_WARNINGS:
            warnings.append(ColumnWarning("api_response", None, "Further warnings about paging are left out."))
