"""The whole of jnn-serve: check the address, listen, and end in order."""

import socket
from pathlib import Path

import uvicorn

from jnn_deploy._support.files import read_text
from jnn_deploy._support.progress import Say
from jnn_deploy.errors import JnnError
from jnn_deploy.serve.app import make_app
from jnn_deploy.serve.guard import is_loopback
from jnn_deploy.serve.service import Service

_LEAST_TOKEN = 8
_GRACE = 120  # seconds for accepted requests, after SIGTERM


def read_token(path: Path | None, host: str) -> str | None:
    if path is None:
        if not is_loopback(host):
            raise JnnError(
                f"other machines can reach {host}", "give --token-file with a secret in it"
            )
        return None
    token = read_text(path, "a file with a token").strip()
    if len(token) < _LEAST_TOKEN or not (token.isascii() and token.isprintable()):
        raise JnnError(
            f"{path} holds no usable token",
            f"write one line of {_LEAST_TOKEN} or more ASCII characters",
        )
    return token


def serve(service: Service, host: str, port: int, token: str | None, say: Say) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise JnnError(
            f"cannot listen on {host} port {port} ({error.strerror})",
            "choose another --port or --host",
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    app = make_app(service, token, local=is_loopback(host))
    server = uvicorn.Server(
        uvicorn.Config(
            app,
            log_level="warning",
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=_GRACE,
        )
    )
    service.on_fault = lambda: setattr(server, "should_exit", True)
    service.is_stopping = lambda: server.should_exit
    say(f"Listening on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
    server.run([listener])
    if service.fault:
        raise service.fault
