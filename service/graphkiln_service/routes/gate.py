"""Who may use the server. It stands ahead of every route, so a new route is protected unless it is listed here."""

import hashlib
import ipaddress

from starlette.types import ASGIApp, Receive, Scope, Send

from graphkiln_service.errors import ServiceError
from graphkiln_service.routes.exchange import ProblemResponse, headers_of
from graphkiln_service.settings import Settings

OPEN_PATHS = frozenset(["/healthz", "/readyz", "/openapi.json", "/docs", "/"])
_OPEN_FOLDERS = ("/static/", "/docs/static/")


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        # Comparing digests takes a time that says nothing about the keys.
        self._keys = {hashlib.sha256(key.get_secret_value().encode()).digest() for key in settings.api_keys}
        self._any_host = settings.no_auth

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] not in OPEN_PATHS and not scope["path"].startswith(_OPEN_FOLDERS):
            headers = headers_of(scope)
            if refusal := self._check_key(headers) if self._keys else self._check_origin(headers):
                app = ProblemResponse(refusal)
        await app(scope, receive, send)

    def _check_key(self, headers: dict[bytes, bytes]) -> ServiceError | None:
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hashlib.sha256(key.strip()).digest() in self._keys:
            return None
        return ServiceError("unauthorized", "send one of the server's keys as `Authorization: Bearer KEY`")

    def _check_origin(self, headers: dict[bytes, bytes]) -> ServiceError | None:
        host = headers.get(b"host", b"").lower()
        origin = headers.get(b"origin")
        foreign = origin is not None and origin.lower().partition(b"://")[2] != host
        if foreign or headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
            return ServiceError(
                "forbidden-origin", "a server without API keys takes no requests from other sites' pages"
            )
        if self._any_host or _cannot_be_rebound(host):
            return None
        return ServiceError(
            "forbidden-origin",
            "a server without API keys answers only as localhost or an IP address; set GRAPHKILN_API_KEYS or --no-auth",
        )


def _cannot_be_rebound(host: bytes) -> bool:
    """A page can point its own domain at loopback, and then counts as the same origin. It can't own these names."""
    name = host.partition(b":")[0].decode("latin-1")
    if name == "127.0.0.1" or "." not in name or name.startswith("[") or name.endswith(".localhost"):
        return True
    try:
        ipaddress.IPv4Address(name)
    except ValueError:
        return False
    return True
