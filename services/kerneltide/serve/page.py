"""The routes of the page and of its read-only JSON API."""

import threading
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

import msgspec

from kerneltide.fleet.config import FleetConfig
from kerneltide.fleet.service import FleetStage
from kerneltide.log.protocol import LogError
from kerneltide.reports.page import assets
from kerneltide.serve.access import Access
from kerneltide.serve.http import Request, Response, Route
from kerneltide.serve.lanes import Allowance, Lane
from kerneltide.serve.page_api import Api
from kerneltide.serve.page_fleets import Fleets
from kerneltide.serve.page_log import Refusal
from kerneltide.serve.page_query import Query
from kerneltide.serve.page_usage import usage_view

if TYPE_CHECKING:
    from kerneltide.serve.service import Service

_PREFIX = "/api/v1/"
#: Requests that read whole captures or all partitions take turns, which bounds their memory.
_HEAVY = ("timeline", "what-if", "perfetto", "usage")
_LIGHT_AT_ONCE = 4
_OPEN = Access()
_UPKEEP_S = 2.0
_NO_STORE = ("Cache-Control", "no-store")
_SCRIPT = "text/javascript; charset=utf-8"


def add_page(
    service: "Service", stage: FleetStage, config: FleetConfig, access: Access = _OPEN
) -> None:
    fleets = Fleets(service.log, stage, config)
    api = Api(service.log, fleets, service.connection)
    views: dict[str, Callable[[Query], object]] = {
        "fleet": lambda query: api.fleet(query) | {"delays": service.delays()},
        "workload": lambda query: api.workload(query) | {"delays": service.delays()},
        "usage": lambda query: usage_view(fleets, config, query),
        "rank": api.rank,
        "report": api.report,
        "timeline": api.timeline,
        "what-if": api.what_if,
        "perfetto": api.perfetto,
    }
    allowance, mount = Allowance(service.has_work_waiting), service.server.mount
    heavy, light = Lane(1, allowance), Lane(_LIGHT_AT_ONCE, allowance)
    mount("/", _index, light, access)
    mount("/static/*", _static, light, access)
    for name, view in views.items():
        mount(_PREFIX + name, _api_route(view), heavy if name in _HEAVY else light, access, _error)
    unknown = _error(404, f"No such view. Below {_PREFIX} there are {', '.join(views)}.")
    mount("/api/*", lambda _: unknown, light, access, _error)

    def keep_up(stop: threading.Event) -> None:
        with closing(api):
            while not stop.wait(_UPKEEP_S):
                api.keep_up()

    service.add_task("page", keep_up, finishes_on_stop=False)


def _index(request: Request) -> Response:
    """Addresses are relative, so that the page also works below a proxy's path."""
    body = assets.document(
        '<link rel="stylesheet" href="static/page.css">', '<script src="static/page.js"></script>'
    )
    policy = assets.policy("'self'", "'self'", "'self'")
    headers = (("Content-Security-Policy", policy), ("Referrer-Policy", "no-referrer"), _NO_STORE)
    return Response(body, 200, "text/html; charset=utf-8", headers)


def _static(request: Request) -> Response:
    match request.path.removeprefix("/static/"):
        case "page.js":
            return Response(assets.script(), 200, _SCRIPT, (_NO_STORE,))
        case "page.css":
            return Response(assets.style(), 200, "text/css; charset=utf-8", (_NO_STORE,))
        case "charts.js":
            return Response(
                assets.chart_library(), 200, _SCRIPT, (("Cache-Control", "max-age=86400"),)
            )
    return Response(b"not found\n", 404)


def _api_route(view: Callable[[Query], object]) -> Route:
    def route(request: Request) -> Response:
        try:
            return _answer(view(request.query))
        except Refusal as refusal:
            return _error(refusal.status, str(refusal))
        except LogError as error:
            return _error(503, f"The log cannot be read: {error}")

    return route


def _answer(content: object) -> Response:
    if isinstance(content, bytes):
        download = ("Content-Disposition", 'attachment; filename="kerneltide.perfetto.json"')
        return Response(content, 200, "application/json", (download, _NO_STORE))
    return Response(msgspec.json.encode(content), 200, "application/json", (_NO_STORE,))


def _error(status: int, message: str) -> Response:
    return Response(
        msgspec.json.encode({"error": message}), status, "application/json", (_NO_STORE,)
    )
