"""Who may talk to the server: holders of the token, or with none set, this machine. Never a foreign web page."""

import hmac
import ipaddress
from collections.abc import Collection

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

COOKIE = "onnxtrt_debug"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def cookie_for(token: str) -> str:
    """It lets a browser follow links. It is not the token and only reads, since cookies reach a host's other ports."""
    return hmac.new(token.encode(), b"read", "sha256").hexdigest()


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, public: Collection[str]) -> None:
        self._app, self._token, self._public = app, token, public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        answer = self._app
        if scope["type"] == "http" and (refused := self._refusal(Request(scope))):
            answer = JSONResponse({"detail": refused[1]}, refused[0], {"WWW-Authenticate": "Bearer"})
        await answer(scope, receive, with_headers)

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        headers, reads = request.headers, request.method in ("GET", "HEAD")
        host = headers.get("host", "")
        name = host if host.endswith("]") or ":" not in host else host.rpartition(":")[0]
        if not self._token and not is_loopback(name):  # a foreign name that was pointed at this machine
            return 403, "With no token set, the service answers only at localhost. Use that address, or set --token."
        follows_link = reads and headers.get("sec-fetch-dest") == "document"
        foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not follows_link
        if foreign or headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return 403, "Another site's page may not use this service."
        if not self._token or request.scope["path"] in self._public:
            return None
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _same(given, self._token):
            return None
        if reads and _same(request.cookies.get(COOKIE, ""), cookie_for(self._token)):
            return None
        return (
            401,
            "This service needs its token: give --token, the header 'Authorization: Bearer TOKEN', or sign in at /.",
        )


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(), wanted.encode())
