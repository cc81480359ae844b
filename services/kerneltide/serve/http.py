"""The services' HTTP server: a table of read-only routes."""

import gzip
import logging
import socket
import socketserver
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from kerneltide.base.errors import KerneltideError

_CLIENT_TIMEOUT_S = 30
_COMPRESS_FROM_BYTES = 4096
_TEXT = "text/plain; charset=utf-8"
METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"

logger = logging.getLogger(__name__)


class Request(NamedTuple):
    path: str
    query: dict[str, str]


class Response(NamedTuple):
    body: bytes
    status: int = 200
    content_type: str = _TEXT
    headers: tuple[tuple[str, str], ...] = ()


Route = Callable[[Request], Response]


def verdict(problems: list[str]) -> Response:
    """The answer to a probe."""
    text = "\n".join([*(problems or ["ok"]), ""])
    return Response(text.encode(errors="replace"), 503 if problems else 200)


class Server:
    """Listens from construction, so a port that is taken is found before any work starts."""

    def __init__(self, host: str, port: int) -> None:
        try:
            self._http = _HttpServer(host, port, self._respond)
        except OSError as error:
            raise KerneltideError(
                f"cannot listen on {host} port {port}: {error.strerror}."
                " Choose another with --port or --listen"
            ) from None
        self._routes: dict[str, Route] = {}
        self._thread = threading.Thread(target=self._http.serve_forever, name="http", daemon=True)
        shown = f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self._http.server_address[1]}"

    def mount(self, path: str, route: Route) -> None:
        """Serve `path`; one that ends in "/*" serves all below it that has no route of its own."""
        self._routes[path] = route

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        if self._thread.is_alive():
            self._http.shutdown()
        self._http.server_close()

    def _route(self, path: str) -> Route | None:
        below = [p for p in self._routes if p.endswith("/*") and path.startswith(p[:-1])]
        return self._routes.get(path) or self._routes.get(max(below, key=len, default=""))

    def _respond(self, target: str) -> Response:
        try:
            url = urlsplit(target)
        except ValueError:
            return Response(b"bad request\n", 400)
        request = Request(unquote(url.path), dict(parse_qsl(url.query)))
        route = self._route(request.path)
        if route is None:
            known = " ".join(path for path in self._routes if not path.endswith("*"))
            return Response(f"not found; try {known}\n".encode(), 404)
        try:
            return route(request)
        except Exception:
            logger.exception("a request failed", extra={"path": request.path})
            return Response(b"internal error; see the service's log\n", 500)


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, host: str, port: int, respond: Callable[[str], Response]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.respond = respond
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        # The base class also looks up the host's name, which can take seconds in a cluster.
        socketserver.TCPServer.server_bind(self)

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.debug("a client went away", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: _HttpServer
    timeout = _CLIENT_TIMEOUT_S
    server_version, sys_version = "kerneltide", ""

    def do_GET(self) -> None:
        body, status, content_type, headers = self.server.respond(self.path)
        self.send_response(status)
        if len(body) >= _COMPRESS_FROM_BYTES and "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, compresslevel=1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        logger.debug("request", extra={"line": format % args})
