"""The services' HTTP server: a table of read-only routes, on Tornado's event loop."""

import asyncio
import gzip
import logging
import socket
import threading
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream, StreamClosedError
from tornado.web import Application, RequestHandler

from kerneltide.base.errors import KerneltideError
from kerneltide.serve.access import Access
from kerneltide.serve.lanes import Busy, Lane

#: Past this the quietest connection is closed. It leaves the log most of the usual 1,024 files.
MAX_CONNECTIONS = 256
#: For a request's headers to arrive, and for its answer to be taken.
_CLIENT_TIMEOUT_S, _ANSWER_TIMEOUT_S = 30, 120
_MAX_REQUEST_BYTES = 64 << 10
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


def plain_error(status: int, message: str) -> Response:
    return Response(f"{message}\n".encode(errors="replace"), status)


class _Mounted(NamedTuple):
    route: Route
    lane: Lane | None = None
    access: Access | None = None
    error: Callable[[int, str], Response] = plain_error


class Server:
    """Listens from construction, so a port that is taken is found before any work starts."""

    def __init__(self, host: str, port: int) -> None:
        # Tornado's own way of binding would take "::" to mean IPv6 alone.
        self._socket = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.setblocking(False)
        try:
            self._socket.bind((host, port))
            self._socket.listen(socket.SOMAXCONN)
        except OSError as error:
            self._socket.close()
            raise KerneltideError(
                f"cannot listen on {host} port {port}: {error.strerror}."
                " Choose another with --port or --listen"
            ) from None
        self._routes: dict[str, _Mounted] = {}
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="http", daemon=True)
        shown = f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self._socket.getsockname()[1]}"

    def mount(
        self,
        path: str,
        route: Route,
        lane: Lane | None = None,
        access: Access | None = None,
        error: Callable[[int, str], Response] = plain_error,
    ) -> None:
        """Serve `path`; one that ends in "/*" serves all below it that has no route of its own.

        A route without a `lane` runs on the event loop, so it must answer at once, as probes do.
        """
        self._routes[path] = _Mounted(route, lane, access, error)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()
        self._loop.close()
        self._socket.close()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        application = Application(log_function=_log_request)
        http = _CappedServer(
            application,
            idle_connection_timeout=_CLIENT_TIMEOUT_S,
            body_timeout=_CLIENT_TIMEOUT_S,
            max_header_size=_MAX_REQUEST_BYTES,
            max_body_size=_MAX_REQUEST_BYTES,
        )
        given = {"respond": self._respond, "http": http}
        application.add_handlers(".*", [(".*", _Handler, given)])
        http.add_socket(self._socket)
        await self._closing.wait()
        http.stop()
        for stream in list(http.streams):
            stream.close()

    def _find(self, path: str) -> _Mounted:
        below = [p for p in self._routes if p.endswith("/*") and path.startswith(p[:-1])]
        found = self._routes.get(path) or self._routes.get(max(below, key=len, default=""))
        return found or _Mounted(self._not_found)

    def _not_found(self, request: Request) -> Response:
        known = " ".join(path for path in self._routes if path.count("/") == 1)
        return plain_error(404, f"not found; try {known}")

    async def _respond(self, request: Request, headers: Any) -> Response:
        route, lane, access, error = self._find(request.path)
        if refusal := access and access.refusal(headers.get("Host"), headers.get("Authorization")):
            answer = error(refusal.status, refusal.message)
            return answer._replace(headers=answer.headers + refusal.headers)

        def respond() -> Response:
            try:
                return _packed(route(request), headers.get("Accept-Encoding", ""))
            except Exception:
                logger.exception("a request failed", extra={"path": request.path})
                return error(500, "internal error; see the service's log")

        try:
            return await lane.run(respond) if lane else respond()
        except Busy:
            return error(503, "The service is busy with other requests. Try again.")


def _packed(response: Response, accepted: str) -> Response:
    if len(response.body) < _COMPRESS_FROM_BYTES or "gzip" not in accepted:
        return response
    headers = (*response.headers, ("Content-Encoding", "gzip"))
    return response._replace(body=gzip.compress(response.body, compresslevel=1), headers=headers)


class _CappedServer(HTTPServer):
    """Makes room for a new connection, since refusing it would let idle ones shut out a probe."""

    def initialize(self, *args: Any, **options: Any) -> None:
        super().initialize(*args, **options)
        #: Whether each has made a request. The one that has been quiet longest comes first.
        self.streams: OrderedDict[IOStream, bool] = OrderedDict()

    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        if len(self.streams) >= MAX_CONNECTIONS:
            unused = (each for each, has_asked in self.streams.items() if not has_asked)
            self.streams.pop(quietest := next(unused, next(iter(self.streams))))
            quietest.close()
        self.streams[stream] = False
        super().handle_stream(stream, address)

    def note_request(self, stream: IOStream) -> None:
        if stream in self.streams:
            self.streams[stream] = True
            self.streams.move_to_end(stream)

    def on_close(self, server_conn: Any) -> None:
        self.streams.pop(server_conn.stream, None)
        super().on_close(server_conn)


class _Handler(RequestHandler):
    def initialize(
        self, respond: Callable[[Request, Any], Coroutine[Any, Any, Response]], http: _CappedServer
    ) -> None:
        self._respond, self._http = respond, http
        self._answering: asyncio.Task[Response] | None = None

    def set_default_headers(self) -> None:
        self.set_header("Server", "kerneltide")
        self.set_header("X-Content-Type-Options", "nosniff")

    def compute_etag(self) -> None:
        """Answers change all the time, so hashing them would be wasted."""

    def on_connection_close(self) -> None:
        if self._answering:
            self._answering.cancel()

    async def get(self) -> None:
        request: Any = self.request
        self._http.note_request(stream := request.server_connection.stream)
        asked = Request(unquote(request.path), dict(parse_qsl(request.query)))
        self._answering = asyncio.create_task(self._respond(asked, request.headers))
        with suppress(asyncio.CancelledError, StreamClosedError):
            body, status, content_type, headers = await self._answering
            self.set_status(status)
            for name, value in (("Content-Type", content_type), *headers):
                self.set_header(name, value)
            try:
                await asyncio.wait_for(self.finish(body), _ANSWER_TIMEOUT_S)
            except TimeoutError:
                stream.close()

    head = get


def _log_request(handler: RequestHandler) -> None:
    logger.debug("request", extra={"path": handler.request.path, "status": handler.get_status()})
