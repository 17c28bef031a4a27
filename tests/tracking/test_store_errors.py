"""A tracking store that cannot be used is reported before the search starts."""

import socket
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import chain, repeat

import mlflow
import pytest
from support import raises_error, run_cli

import imbal_mlflow as im
from imbal_mlflow.tracking import store


def assert_service_error(result, code, fragment):
    """Assert that the error message, with `fragment` in it, is the only line on stderr."""
    assert (result.status, result.error_code, result.err.count("\n")) == (1, code, 1), result.err
    assert fragment in result.err


def test_store_creation_failure_names_the_directory(tmp_path, monkeypatch):
    (file_path := tmp_path / "file").touch()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{file_path}/mlflow.db")
    assert_service_error(run_cli("run"), "store_creation_failed", str(file_path))


@pytest.mark.slow
@pytest.mark.parametrize("is_listening", [False, True], ids=["connection_refused", "timeout"])
def test_unreachable_server_is_reported_without_credentials(monkeypatch, is_listening):
    monkeypatch.setattr(store, "CONNECT_TIMEOUT_SECONDS", 1)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        if is_listening:
            listener.listen()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:hunter2@127.0.0.1:{port}")
        result = run_cli("run")
    assert_service_error(result, "store_unreachable", f"http://127.0.0.1:{port}")
    assert "hunter2" not in result.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("http_status", "code", "fragment"),
    [(401, "store_unauthenticated", "MLFLOW_TRACKING_TOKEN"), (403, "store_permission_denied", "HTTP 403")],
)
def test_authentication_and_permission_errors_are_distinguished(monkeypatch, http_status, code, fragment):
    class ErrorHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_error(http_status)

        def log_message(self, *_):
            """Keep the request log out of the stderr that `run_cli` captures."""

    with HTTPServer(("127.0.0.1", 0), ErrorHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        result = run_cli("run")
        server.shutdown()
    assert_service_error(result, code, fragment)


@pytest.mark.slow
@pytest.mark.parametrize("http_status", [429, 503])
@pytest.mark.parametrize("failure_count", [1, 2, 100])
def test_a_busy_server_is_retried(monkeypatch, http_status, failure_count):
    statuses = chain([http_status] * failure_count, repeat(200))

    class BusyHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(next(statuses))
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"{}")

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_JITTER", "0")
    expectation = raises_error(im.ServiceError, "store_failed") if failure_count == 100 else nullcontext()
    with HTTPServer(("127.0.0.1", 0), BusyHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        with expectation, store.connect_to_store():
            assert mlflow.search_experiments() == []
        server.shutdown()
