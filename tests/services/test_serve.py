"""The HTTP server and the form of log lines."""

import gzip
import http.client
import json
import logging
from contextlib import closing

import pytest

from kerneltide.serve.http import Response, Server
from kerneltide.serve.logs import BurstFilter, JsonFormatter, TextFormatter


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
