"""Serving the application until it is stopped."""

import contextlib
import ipaddress
import os
import socket
import threading
from collections.abc import Callable, Collection
from pathlib import Path

import uvicorn

from jaxdet.core.console import logger
from jaxdet.core.errors import JaxdetError
from jaxdet.reviewing.application import create_application
from jaxdet.reviewing.security import load_token
from jaxdet.reviewing.store import ReviewStore

DEFAULT_PORT = 8765
TOKEN_NAME = ".review-token"
_MAX_CONNECTIONS = 200
_SHUTDOWN_SECONDS = 3


def serve_directory(
    path: Path,
    host: str,
    port: int | None,
    host_names: Collection[str],
    on_ready: Callable[[str], object],
    stop: threading.Event | None,
) -> None:
    mask = os.umask(0o077)
    try:
        with contextlib.closing(ReviewStore(path)) as store, _open_socket(host, port) as listener:
            token = load_token(path / TOKEN_NAME)
            config = uvicorn.Config(
                create_application(store, token, [host, *host_names]),
                log_config=None,
                access_log=False,  # it would record the token
                server_header=False,
                limit_concurrency=_MAX_CONNECTIONS,
                timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            )
            server = uvicorn.Server(config)
            if stop:
                threading.Thread(target=_stop_server, args=(server, stop), daemon=True).start()
            on_ready(f"{_format_origin(listener)}/?token={token}")
            with contextlib.suppress(KeyboardInterrupt):
                server.run([listener])
    finally:
        os.umask(mask)


def _stop_server(server: uvicorn.Server, stop: threading.Event) -> None:
    stop.wait()
    server.should_exit = True


def _open_socket(host: str, port: int | None) -> socket.socket:
    """Listen on `port`; by default on `DEFAULT_PORT` or, if that is in use, on any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if port is None:
        with contextlib.suppress(OSError):
            return socket.create_server((host, DEFAULT_PORT), family=family)
    try:
        return socket.create_server((host, port or 0), family=family)
    except (OSError, OverflowError) as error:
        raise JaxdetError(f"cannot listen on host {host}, port {port}: {error}") from None


def _format_origin(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    address = ipaddress.ip_address(host)
    if not address.is_loopback:
        logger.warning(
            f"Listening on {host} without encryption: anyone on the network path can see the "
            "footage and the token. Prefer an SSH tunnel, or a proxy with TLS."
        )
    host = "127.0.0.1" if address.is_unspecified and address.version == 4 else host
    return f"http://[{host}]:{port}" if address.version == 6 else f"http://{host}:{port}"
