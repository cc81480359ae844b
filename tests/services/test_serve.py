"""The HTTP server and the form of log lines."""

import base64
import gc
import gzip
import http.client
import json
import logging
import socket
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from kerneltide.base.errors import InputError
from kerneltide.log.consume.loop import LoopConfig
from kerneltide.log.embedded.log import EmbeddedLog
from kerneltide.serve import lanes
from kerneltide.serve.access import Access
from kerneltide.serve.http import MAX_CONNECTIONS, Response, Server, verdict
from kerneltide.serve.lanes import Allowance, Lane
from kerneltide.serve.logs import BurstFilter, JsonFormatter, TextFormatter
from kerneltide.serve.service import Service
from tests.support.waiting import wait_until


@pytest.fixture
def server():
    with closing(Server("127.0.0.1", 0)) as started:
        started.start()
        yield started


def get(server, target, **headers):
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
        connection.request("GET", target, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def test_the_most_exact_route_answers_and_a_failure_stays_in_its_request(server):
    server.mount("/api/*", lambda request: Response(json.dumps(request).encode()))
    server.mount("/api/own/*", lambda request: Response(b"below"))
    server.mount("/api/own/exact", lambda request: 1 / 0)
    assert get(server, "/api/own/exact")[0] == 500
    assert get(server, "/api/own/x") == (200, b"below")
    assert json.loads(get(server, "/api/a%20b?k=%3Cv%3E")[1]) == ["/api/a b", {"k": "<v>"}]
    assert get(server, "/other")[0] == 404


def test_a_large_body_is_compressed_only_on_request(server):
    body = b"series 1\n" * 10_000
    server.mount("/metrics", lambda request: Response(body))
    assert get(server, "/metrics")[1] == body
    assert gzip.decompress(get(server, "/metrics", **{"Accept-Encoding": "gzip"})[1]) == body


def test_idle_connections_make_room_for_a_probe(server):
    server.mount("/healthz", lambda request: verdict([]))
    address = server.url.removeprefix("http://").split(":")
    with ExitStack() as stack:
        scraper = stack.enter_context(closing(http.client.HTTPConnection(*address)))

        def scrape():
            scraper.request("GET", "/healthz")
            return scraper.getresponse().read()

        assert scrape() == b"ok\n"
        idle = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(400)]
        assert get(server, "/healthz") == (200, b"ok\n")
        assert [each.recv(1) for each in idle[: 400 - MAX_CONNECTIONS]] == [b""] * 144
        assert scrape() == b"ok\n"


def test_requests_that_wait_hold_up_no_probe_and_give_up_in_the_end(server, monkeypatch):
    monkeypatch.setattr(lanes, "_WAIT_S", 0.5)
    began, go_on = [], threading.Event()

    def slow(request):
        began.append(request)
        return Response(b"late", 200 if go_on.wait(60) else 500)

    server.mount("/slow", slow, Lane(2))
    server.mount("/healthz", lambda request: verdict([]))
    with ThreadPoolExecutor(20) as pool:
        answers = [pool.submit(get, server, "/slow") for _ in range(20)]
        wait_until(lambda: sum(answer.done() for answer in answers) == 18)
        assert (get(server, "/healthz")[0], len(began)) == (200, 2)
        go_on.set()
    assert sorted(answer.result()[0] for answer in answers) == [200] * 2 + [503] * 18
    assert get(server, "/slow") == (200, b"late")


def test_requests_are_held_back_only_while_the_stages_have_work(server, monkeypatch):
    monkeypatch.setattr(lanes, "_WAIT_S", 0.3)
    monkeypatch.setattr(lanes, "_BURST_S", 0.01)
    monkeypatch.setattr(lanes, "_SHARE", 1e-6)
    stages = {"wait": False}

    def costly(request):
        while time.thread_time() < 0.02:
            pass
        return Response(b"")

    server.mount("/api", costly, Lane(1, Allowance(lambda: stages["wait"])))
    assert [get(server, "/api")[0] for _ in range(3)] == [200] * 3
    stages["wait"] = True
    assert [get(server, "/api")[0] for _ in range(2)] == [200, 503]
    stages["wait"] = False
    assert get(server, "/api")[0] == 200


@pytest.mark.parametrize(
    ("listen", "allowed", "host", "status"),
    [
        ("127.0.0.1", [], "localhost:9464", 200),
        ("127.0.0.1", [], "[::1]:9464", 200),
        ("127.0.0.1", [], "rebound.example", 403),
        ("localhost", [], "127.0.0.1.rebound.example", 403),
        ("::1", ["https://Tide.example/x"], "tide.example:443", 200),
        ("127.0.0.1", ["*"], "any.example", 200),
        ("0.0.0.0", [], "any.example", 200),
        ("0.0.0.0", ["tide.example"], "any.example", 403),
    ],
)
def test_the_host_header_is_checked_on_loopback(server, listen, allowed, host, status):
    server.mount("/", lambda request: Response(b""), access=Access.of(listen, None, allowed))
    assert get(server, "/", Host=host)[0] == status


def test_a_pattern_of_hosts_is_refused():
    with pytest.raises(InputError, match="no pattern"):
        Access.of("0.0.0.0", None, ["*.tide.example"])


@pytest.mark.parametrize("content", [b"", b" \n", b"two\nlines", b"\xff", b"x" * 5000])
def test_a_file_without_a_token_is_refused(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    with pytest.raises(InputError, match="token"):
        Access.of("127.0.0.1", tmp_path / "token", [])


def test_a_token_guards_the_page_and_not_metrics(service, free_port, tmp_path, browser):
    (tmp_path / "token").write_bytes("\ufeffopen:sésame\r\n".encode())
    port = free_port()
    run = service("run", "--data", "log", "--port", port, "--token-file", tmp_path / "token")
    served = type("Served", (), {"url": f"http://127.0.0.1:{port}"})
    run.wait_until(lambda: get(served, "/readyz", Host="10.0.0.7")[0] == 200)
    assert get(served, "/metrics", Host="10.0.0.7")[0] == 200
    basic = "Basic " + base64.b64encode("me:open:sésame".encode()).decode()
    for target in ("/", "/static/page.js", "/api/v1/fleet"):
        for given in ("", "Bearer open", "Basic !", "open:sésame"):
            assert get(served, target, Authorization=given)[0] == 401
        for given in (basic, "Bearer open:sésame".encode()):
            assert get(served, target, Authorization=given)[0] == 200
    status, body = get(served, "/api/v1/fleet", Host="tide.example", Authorization=basic)
    assert status == 403 and "--allow-host tide.example" in json.loads(body)["error"]
    login = {"username": "me", "password": "open:sésame"}
    with closing(browser.new_context(http_credentials=login)) as context:
        page = context.new_page()
        with page.expect_response("**/api/v1/fleet*") as fleet:
            page.goto(served.url)
        assert fleet.value.status == 200
    assert "sésame" not in run.output


@pytest.mark.parametrize("formatter", [JsonFormatter(), TextFormatter()])
def test_a_users_text_cannot_break_a_line_or_drive_the_terminal(formatter):
    record = logging.makeLogRecord({"msg": "a\nb\x1b[2J", "levelname": "INFO", "path": "c\r\x9b"})
    line = formatter.format(record)
    assert line.isprintable()
    assert r"c\r\u009b" in line


def test_a_flood_of_one_line_is_cut_short_and_counted():
    bursts = BurstFilter()
    records = [logging.makeLogRecord({"created": at}) for at in [0.0] * 80 + [11.0]]
    assert sum(map(bursts.filter, records)) == 51
    assert records[-1].suppressed_before == 30


def test_a_service_frees_cycles_however_few_objects_they_have(tmp_path):
    with closing(EmbeddedLog(tmp_path)) as log, ThreadPoolExecutor() as pool, ExitStack() as stack:
        service = Service(log, "127.0.0.1", 0, LoopConfig())
        stack.callback(gc.enable)
        stack.callback(service.stop.set)
        gc.disable()
        cycle = threading.Event()
        cycle.itself, alive = cycle, weakref.ref(cycle)
        del cycle
        pool.submit(service.run)
        wait_until(lambda: alive() is None, 20)
