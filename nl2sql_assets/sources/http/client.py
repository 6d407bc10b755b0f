"""Making a call: redirects, and further attempts after failures that may pass."""

import random
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus

from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.http.call import Call, laid_over
from nl2sql_assets.sources.http.origin import Origin
from nl2sql_assets.sources.http.response import Response
from nl2sql_assets.sources.http.transport import Transport, Unreachable
from nl2sql_assets.sources.http.values import Problem
from nl2sql_assets.streaming.stopping import sleep

_FIRST_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30
_MAX_RETRY_AFTER_SECONDS = 300
_MAX_REDIRECTS = 10


class Client:
    def __init__(self, datasource: Datasource) -> None:
        settings = datasource.settings
        self.origin = Origin(datasource)
        self._attempts = settings.max_attempts
        self._transport = Transport(
            self.origin.root, timeout=settings.timeout_seconds, max_bytes=settings.max_response_bytes
        )

    def close(self) -> None:
        self._transport.close()

    def send(self, call: Call) -> Response:
        """The response, of any status. A transient one comes back only from the last attempt."""
        backoff, may_have_acted = _FIRST_BACKOFF_SECONDS, False
        for _ in range(self._attempts - 1):
            wait = backoff * random.uniform(0.5, 1)
            backoff = min(backoff * 2, _MAX_BACKOFF_SECONDS)
            try:
                response = self._follow(call)
            except Unreachable:
                may_have_acted = True
            else:
                if not response.is_transient:
                    return replace(response, was_resent=may_have_acted)
                may_have_acted |= response.status >= 500 and response.status != HTTPStatus.SERVICE_UNAVAILABLE
                wait = max(wait, _retry_after(response))
            self._transport.time_left(after=wait)
            sleep(wait)
        try:
            return replace(self._follow(call), was_resent=may_have_acted)
        except Unreachable as failure:
            raise self._gave_up(str(failure)) from None

    def refusal(self, response: Response) -> Problem:
        """The failure for an error status that no rule took."""
        answer = f"the server answered {response.status_line}"
        if response.is_transient:
            return self._gave_up(answer)
        suspect = "the datasource's headers" if response.status in (401, 403) else "the path and params"
        return Problem(f"{answer}. Check {suspect}, or add a case rule that tests response.status_code.")

    def _gave_up(self, reason: str) -> Unreachable:
        attempts = f"{self._attempts} attempt{'s' * (self._attempts > 1)}"
        return Unreachable(f"{reason}, after {attempts}. Check that the API is up, or raise max_attempts.")

    def _follow(self, call: Call) -> Response:
        what = "the call"
        for _ in range(_MAX_REDIRECTS + 1):
            content_type = {} if call.content is None else {"Content-Type": "application/json"}
            headers = laid_over(content_type, self.origin.headers, call.headers)
            answer = self._transport.exchange(
                call.method,
                self.origin.target(call.url, what),
                {name: value for name, value in headers.items() if value is not None},
                call.content,
            )
            response = Response(call.url, *answer)
            location = response.redirect()
            if location is None:
                return response
            call, what = call.at(self.origin.follow(location, call.url)), "a redirect"
            if response.status == 303:
                call = replace(call, method="GET", body=None)
        raise Problem(f"the server redirected it more than {_MAX_REDIRECTS} times. Check base_url and the path.")


def _retry_after(response: Response) -> float:
    asked = response.headers.get("retry-after", "").strip()
    seconds = 0.0
    with suppress(ValueError, OverflowError):
        if asked.replace(".", "", 1).isdigit():
            seconds = float(asked)
        else:
            moment = parsedate_to_datetime(asked)
            seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    if seconds > _MAX_RETRY_AFTER_SECONDS:
        raise Problem(
            f"the server answered {response.status_line}, with a Retry-After of {seconds:.0f} seconds; "
            f"the longest wait is {_MAX_RETRY_AFTER_SECONDS}. Resume the request later."
        )
    return seconds
