"""Queries over HTTP, against the real listener."""

import http.client
import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager

import pytest
from prometheus_client import CollectorRegistry

from streamer import SettingsError
from streamer.service import connections, query_routes
from streamer.service.access import TOKEN_FILE_VARIABLE, TOKEN_VARIABLE, read_token
from streamer.service.control import MAX_REQUEST_BYTES
from streamer.service.probes import listening
from tests.helpers import THREE_EVENTS, command, engine, status_of
from tests.service.daemon import DEADLINE_SECONDS, Daemon

TOKEN = "a-token-for-these-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
ODD_ID = "a/b?c=<é>\n"
ANN = {"ids": ["ann"]}


def call(port, path, body=None, headers=None):
    """The status, and the JSON or text."""
    body = json.dumps(body) if isinstance(body, dict) else body
    with closing(http.client.HTTPConnection("127.0.0.1", port, DEADLINE_SECONDS)) as connection:
        headers = {"Content-Type": "application/json"} | (headers or {})
        connection.request("GET" if body is None else "POST", path, body, headers)
        reply = connection.getresponse()
        is_json = "json" in reply.getheader("Content-Type")
        return reply.status, json.load(reply) if is_json else reply.read().decode()


@contextmanager
def serving(streamer, host="127.0.0.1"):
    probes = {"/healthz": lambda: None}
    with listening((host, 0), CollectorRegistry(), probes, lambda: streamer) as port:
        yield port


def is_watchable(port):
    return [call(port, path)[0] for path in ("/healthz", "/metrics")] == [200, 200]


@pytest.fixture(scope="module")
def streamer():
    pairs = ("ann", "bob"), ("bob", ODD_ID), (42, "ann"), ("ann", "bob")
    with engine() as streamer:
        streamer.learn([{"timestamp": n, "src": a, "dst": b} for n, (a, b) in enumerate(pairs)])
        yield streamer


@pytest.fixture(scope="module")
def port(streamer):
    with serving(streamer) as port:
        yield port


def test_each_route_answers_as_the_class_does(streamer, port):
    pair, names = {"src": "ann", "dst": ODD_ID}, [ODD_ID, 42, "nobody"]
    cases = {
        "embedding": ({"ids": names}, {"embeddings": streamer.embedding(names)}),
        "similar": ({"id": 42, "k": 2}, {"nodes": streamer.similar(42, k=2)}),
        "recommend": ({"src": "ann", "only_new": True}, streamer.recommend("ann", only_new=True)),
        "score": ({"candidates": [pair]}, {"scores": streamer.score([pair]).tolist()}),
        "explain": (pair, streamer.explain(**pair)),
    }
    described = call(port, "/openapi.json")[1]["paths"]
    for verb, (body, expected) in cases.items():
        assert call(port, f"/v1/{verb}", body) == (200, expected)
        operation = described[f"/v1/{verb}"]["post"]
        for part in operation["requestBody"], operation["responses"]["200"]:
            assert "$ref" in part["content"]["application/json"]["schema"]


@pytest.mark.parametrize(
    ("verb", "body", "status", "reason"),
    [
        ("similar", {"id": "nobody"}, 404, "'nobody'"),
        ("similar", {"id": "ann", "k": 1001}, 422, "k: "),
        ("similar", {"id": "\ud800"}, 422, "id: "),
        ("recommend", {"src": "ann", "relation": "buy"}, 422, "'node link node'"),
        ("recommend", '{"src": "ann", "timestamp": NaN}', 422, "timestamp"),
        ("embedding", "{", 422, "JSON"),
    ],
)
def test_a_bad_request_gets_its_reason(port, verb, body, status, reason):
    code, answer = call(port, f"/v1/{verb}", body)
    assert code == status
    assert reason in answer["detail"]


def test_a_large_request_is_refused_unread(port):
    assert call(port, "/v1/embedding", "", {"Content-Length": MAX_REQUEST_BYTES + 1})[0] == 413


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9464"}, 200),
        ({"Host": "[::1]:9464"}, 200),
        ({"Host": "localhost.example:9464"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_on_loopback_a_web_page_cannot_ask(port, headers, status):
    assert call(port, "/v1/embedding", ANN, headers)[0] == status


def test_beyond_loopback_with_no_token_only_probes_and_metrics_answer(streamer):
    with serving(streamer, "0.0.0.0") as port:
        for verb in query_routes.ROUTES:
            status, answer = call(port, f"/v1/{verb}", ANN, BEARER)
            assert (status, TOKEN_VARIABLE in answer["detail"]) == (403, True)
        assert is_watchable(port)


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_a_token_from_a_file_is_required(streamer, host, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    monkeypatch.setenv(TOKEN_FILE_VARIABLE, str(tmp_path / "token"))
    with serving(streamer, host) as port:
        assert call(port, "/v1/embedding", ANN, BEARER | {"Host": "streamer.example"})[0] == 200
        for wrong in {}, {"Authorization": f"Bearer {TOKEN}é"}, {"Authorization": TOKEN}:
            assert call(port, "/v1/embedding", "{", wrong)[0] == 401
        assert is_watchable(port)


@pytest.mark.parametrize("variable", [TOKEN_VARIABLE, TOKEN_FILE_VARIABLE])
def test_a_short_token_or_a_missing_file_is_refused_and_not_shown(variable, monkeypatch):
    monkeypatch.setenv(variable, "hunter2")
    with pytest.raises(SettingsError, match=variable) as refusal:
        read_token()
    assert "hunter2" not in str(refusal.value)


def test_probes_answer_while_the_engine_starts():
    with serving(None) as port:
        assert call(port, "/v1/embedding", ANN)[0] == 503
        assert is_watchable(port)


def test_probes_answer_while_the_engine_is_busy_and_the_queue_is_bounded(streamer, port):
    count = query_routes.MOST_WAITING + 2
    with ThreadPoolExecutor(count) as threads:
        with streamer._changing():
            asking = [threads.submit(call, port, "/v1/embedding", ANN) for _ in range(count)]
            assert next(as_completed(asking)).result()[0] == 503
            assert is_watchable(port)
        assert sorted(each.result()[0] for each in asking) == [200] * (count - 1) + [503]


def test_a_silent_client_is_dropped(port, monkeypatch):
    monkeypatch.setattr(connections, "REQUEST_SECONDS", 0.05)
    with socket.create_connection(("127.0.0.1", port), DEADLINE_SECONDS) as client:
        assert client.recv(1) == b""


def test_a_daemon_answers_http_and_commands_and_keeps_its_token_to_itself(tmp_path):
    (tmp_path / "three.csv").write_text(THREE_EVENTS)
    options = {"stdin": subprocess.PIPE, "env": os.environ | {TOKEN_VARIABLE: TOKEN}}
    with Daemon(tmp_path, tmp_path / "three.csv", "-", "--no-rehearsal", **options) as daemon:
        daemon.wait_until_learned(3)
        shown = command("recommend", "ann", "--state", daemon.state, "--json").stdout
        assert call(daemon.port, "/v1/recommend", {"src": "ann"}, BEARER) == (
            200,
            json.loads(shown),
        )
        assert call(daemon.port, "/v1/recommend", {"src": "ann"})[0] == 401
        refusal = command("similar", "nobody", "--state", daemon.state, succeeds=False)
        assert "no event has named" in refusal.output
        daemon.process.communicate(THREE_EVENTS.encode(), DEADLINE_SECONDS)
        assert daemon.wait() == 0
        assert TOKEN not in daemon.log_text() + json.dumps(status_of(daemon.state))
