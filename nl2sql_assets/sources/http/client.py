"""Making a call: redirects, and further attempts after failures that may pass."""

import random
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Protocol

from nl2sql_assets.project.config import DatasourceConfig
from nl2sql_assets.sources.http.call import Call, laid_over
from nl2sql_assets.sources.http.origin import Origin
from nl2sql_assets.sources.http.response import Response
from nl2sql_assets.sources.http.throttle import Throttle
from nl2sql_assets.sources.http.transport import Transport, Unreachable
from nl2sql_assets.sources.http.values import Problem
from nl2sql_assets.streaming.stopping import sleep

_FIRST_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30
_MAX_RETRY_AFTER_SECONDS = 300
_MAX_REDIRECTS = 10

Send = Callable[[Call], Response]


class Login(Protocol):
    def header(self, check: Callable[[], object], refused: str | None = None) -> str:
        """A current Authorization header, in place of one that was `refused`. `check` raises to end a wait."""


@dataclass(frozen=True, repr=False)
class Api:
    """What all connections of one sub-query share."""

    origin: Origin
    settings: DatasourceConfig
    started: float
    silence: float
    login: Login | None = None
    throttle: Throttle | None = None


class Client:
    """One connection, for one thread."""

    def __init__(self, api: Api) -> None:
        self.api, self.origin = api, api.origin
        self._attempts = api.settings.max_attempts
        self._transport = Transport(
            api.origin.root,
            started=api.started,
            timeout=api.settings.timeout_seconds,
            max_bytes=api.settings.max_response_bytes,
            silence=api.silence,
        )
        self.time_left = self._transport.time_left
        self._authorization: str | None = None

    def close(self) -> None:
        self._transport.close()

    def send(self, call: Call) -> Response:
        """The response, of any status. A transient one comes back only from the last attempt."""
        response = self._attempt(call)
        if response.status != HTTPStatus.UNAUTHORIZED or self.api.login is None:
            return response
        self.api.login.header(self.time_left, refused=self._authorization)
        second = self._attempt(call)
        second.was_resent |= response.was_resent
        return second

    def refusal(self, response: Response) -> Problem:
        """The failure for an error status that no rule took."""
        answer = f"the server answered {response.status_line}"
        if response.is_transient:
            return self._gave_up(answer)
        suspect = "the path and params"
        if response.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            suspect = "the datasource's oauth2 scope" if self.api.login else "the datasource's headers"
        return Problem(f"{answer}. Check {suspect}, or add a case rule that tests response.status_code.")

    def _attempt(self, call: Call) -> Response:
        backoff, may_have_acted = _FIRST_BACKOFF_SECONDS, False
        for attempt in range(self._attempts - 1):
            wait = backoff * random.uniform(0.5, 1)
            backoff = min(backoff * 2, _MAX_BACKOFF_SECONDS)
            with self._turn(attempt):
                response = self._try(call)
                if isinstance(response, Unreachable):
                    may_have_acted = True
                elif not response.is_transient:
                    response.was_resent = may_have_acted
                    return response
                else:
                    may_have_acted |= response.status >= 500 and response.status != HTTPStatus.SERVICE_UNAVAILABLE
                    wait = max(wait, _retry_after(response))
                self.time_left(after=wait)
                if self.api.throttle and isinstance(response, Response) and response.asks_to_slow_down:
                    # This call does its waiting in the throttle's queue, with all the others.
                    self.api.throttle.hold(wait)
                    continue
            sleep(wait)
        with self._turn(self._attempts):
            response = self._try(call)
        if isinstance(response, Unreachable):
            raise self._gave_up(str(response))
        response.was_resent = may_have_acted
        return response

    def _turn(self, attempt: int) -> AbstractContextManager[None]:
        if self.api.throttle is None:
            return nullcontext()
        return self.api.throttle.turn(attempt, self.time_left)

    def _try(self, call: Call) -> Response | Unreachable:
        # A token has attempts of its own, so a failure to get one is final.
        if self.api.login is not None:
            self._authorization = self.api.login.header(self.time_left)
        try:
            return self._follow(call)
        except Unreachable as failure:
            return failure

    def _gave_up(self, reason: str) -> Unreachable:
        attempts = f"{self._attempts} attempt{'s' * (self._attempts > 1)}"
        return Unreachable(f"{reason}, after {attempts}. Check that the API is up, or raise max_attempts.")

    def _follow(self, call: Call) -> Response:
        what = "the call"
        login = {"Authorization": self._authorization} if self._authorization else {}
        for _ in range(_MAX_REDIRECTS + 1):
            headers = laid_over({"Content-Type": call.content_type}, self.origin.headers, login, call.headers)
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
        raise Problem(
            f"the server redirected it more than {_MAX_REDIRECTS} times. Check {self.origin.key} and the path."
        )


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
        raise Unreachable(
            f"the server answered {response.status_line}, with a Retry-After of {seconds:.0f} seconds; "
            f"the longest wait is {_MAX_RETRY_AFTER_SECONDS}. Resume the request later."
        )
    return seconds
