"""The viewer's cookie. It holds the token itself, so it ends when that does, and the service stores nothing."""

import base64
import time
from collections.abc import Mapping
from textwrap import wrap

from starlette.requests import Request
from starlette.responses import Response

# A browser takes 4 kB in one cookie, and a token may have 8.
_NAMES = [f"nl2sql_token_{number}" for number in range(3)]
_PIECE = 3800


def token_in(cookies: Mapping[str, str]) -> bytes:
    try:
        return base64.urlsafe_b64decode("".join(cookies.get(name, "") for name in _NAMES) + "==")
    except ValueError:
        return b""


def keep_token(request: Request, response: Response, token: bytes, expires_at: float | None = None) -> None:
    """An empty one signs out. With no path, a cookie is for the folder that a proxy serves us under."""
    pieces = wrap(base64.urlsafe_b64encode(token).decode().rstrip("="), _PIECE, break_on_hyphens=False)
    is_secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    for number, name in enumerate(_NAMES):
        piece = pieces[number] if number < len(pieces) else ""
        seconds = 0 if not piece else None if expires_at is None else int(min(expires_at - time.time(), 10**8))
        response.set_cookie(name, piece, seconds, path=None, secure=is_secure, httponly=True, samesite="lax")
