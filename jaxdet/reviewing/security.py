"""Access control: token authentication, and validation of the Host and Origin headers."""

import contextlib
import hashlib
import ipaddress
import os
import secrets
from collections.abc import Collection
from pathlib import Path

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp

from jaxdet.core.errors import FileError
from jaxdet.io.files import read_text

MAX_BODY_BYTES = 16_384
HEALTH_PATH = "/health"

_MIN_TOKEN_LENGTH = 20
_COOKIE_SECONDS = 30 * 86400
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def load_token(path: Path) -> str:
    """Return the token in `path`, which is first created, readable only by its owner."""
    with contextlib.suppress(FileExistsError):
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w") as file:
            file.write(secrets.token_urlsafe(24))
    if len(token := read_text(path).strip()) < _MIN_TOKEN_LENGTH:
        raise FileError(path, f"has fewer than {_MIN_TOKEN_LENGTH} characters; delete it")
    return token


class AccessControl(BaseHTTPMiddleware):
    """The printed URL's token is exchanged for a cookie. Scripts send it as a bearer token."""

    def __init__(self, app: ASGIApp, token: str, host_names: Collection[str]) -> None:
        super().__init__(app)
        self._token = token.encode()
        self._host_names = {"localhost", *(name.lower() for name in host_names)}
        # Cookies ignore ports, so each directory's has a name of its own.
        self._cookie_name = f"jaxdet-{hashlib.sha256(self._token).hexdigest()[:8]}"

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = self._intercept_request(request) or await call_next(request)
        response.headers.update(_HEADERS)
        return response

    def _intercept_request(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        if not self._is_own_host(host):
            return PlainTextResponse("Unknown Host. Pass its name to --allow-host.", 421)
        if request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return PlainTextResponse("Requests from other origins are refused.", 403)
        length = request.headers.get("content-length", "0")
        if "transfer-encoding" in request.headers or int(length) > MAX_BODY_BYTES:
            return PlainTextResponse(f"A body needs a length of at most {MAX_BODY_BYTES}.", 413)
        if self._is_token(request.query_params.get("token", "")):
            response = RedirectResponse("/", 303)
            response.set_cookie(
                self._cookie_name, self._token.decode(), _COOKIE_SECONDS, httponly=True
            )
            return response
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        cookie = request.cookies.get(self._cookie_name, "")
        request.state.is_authorized = self._is_token(bearer) or self._is_token(cookie)
        if request.state.is_authorized or request.scope["path"] == HEALTH_PATH:
            return None
        return PlainTextResponse("Open the URL that `jaxdet review` printed, with its token.", 401)

    def _is_token(self, text: str) -> bool:
        return secrets.compare_digest(text.encode(errors="replace"), self._token)

    def _is_own_host(self, host: str) -> bool:
        """Accept any IP address, since DNS rebinding needs a name."""
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        with contextlib.suppress(ValueError):
            return bool(ipaddress.ip_address(name))
        return name in self._host_names
