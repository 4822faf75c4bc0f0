"""What every request must pass before a route sees it: its host, origin and token, and its size."""

import asyncio
import hmac
import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

OPEN_PATHS = ("/", "/health")  # they need no token, and tell nothing


class Refusal(Exception):
    def __init__(self, status: int, cause: str, fix: str) -> None:
        self.status, self.cause, self.fix = status, cause, fix

    def response(self) -> JSONResponse:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(self.status)
        text = {"cause": self.cause, "fix": self.fix}
        content = {key: value.encode(errors="replace").decode() for key, value in text.items()}
        return JSONResponse(content, self.status, headers)


def busy() -> Refusal:
    return Refusal(503, "the server has all the work that it can take", "try again in a second")


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 32 << 20
    pixels: int = 52_000_000  # in one request: a phone's largest photos
    queue: int = 16  # requests being decoded, waiting or running
    upload_bytes: int = 256 << 20  # of all bodies that are held
    silence: float = 10.0  # seconds in which a body must make progress
    upload_seconds: float = 120.0


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    """On loopback, a foreign Host is a web page that had its name pointed here.

    Elsewhere any name may lead here, and the token keeps such a page out.
    """

    def __init__(self, app: ASGIApp, token: str | None, local: bool, limits: Limits) -> None:
        self._app, self._token, self._local, self._limits = app, token, local, limits
        self._held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        chunks: list[bytes] = []
        try:
            try:
                self._check(scope)
                whole = await self._read(receive, chunks)
            except Refusal as refusal:
                return await refusal.response()(scope, receive, send)
            body: list[Message] = [{"type": "http.request", "body": b"".join(chunks)}]

            async def replay() -> Message:
                return body.pop() if body else await receive()

            return await self._app(scope, replay, send) if whole else None
        finally:
            self._held -= sum(map(len, chunks))

    def _check(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        try:
            name, page = urlsplit(f"//{host}").hostname or "", urlsplit(origin or "").netloc
        except ValueError:
            name = page = ""
        if self._local and not is_loopback(name):
            raise Refusal(
                403, f"this server is not {host!r}", "address it as localhost or 127.0.0.1"
            )
        if origin is not None and page.lower() != host.lower():
            raise Refusal(403, f"pages from {origin!r} may not use this server", "use its own page")
        if self._token and scope["path"] not in OPEN_PATHS:
            given = headers.get("authorization", "").encode("latin-1")
            if not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                raise Refusal(
                    401, "the token is missing or wrong", "send Authorization: Bearer TOKEN"
                )
        stated = headers.get("content-length", "0")
        self._check_size(int(stated) if stated.isdecimal() else 0)

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_bytes:
            most = self._limits.body_bytes >> 20
            raise Refusal(413, f"the body is over {most} MiB", "send a smaller picture")

    async def _read(self, receive: Receive, chunks: list[bytes]) -> bool:
        """False if the client went away."""
        clock, size = asyncio.get_running_loop().time, 0
        deadline = clock() + self._limits.upload_seconds
        while True:
            try:
                patience = min(self._limits.silence, deadline - clock())
                message = await asyncio.wait_for(receive(), patience)
            except asyncio.TimeoutError:
                raise Refusal(408, "the body stopped coming", "send it again") from None
            if message["type"] != "http.request":
                return False
            chunks.append(message.get("body", b""))
            size, self._held = size + len(chunks[-1]), self._held + len(chunks[-1])
            self._check_size(size)
            if size and self._held > self._limits.upload_bytes:
                raise busy()
            if not message.get("more_body"):
                return True
