"""Subprocesses and servers on loopback, for tests that cannot use the shared Prefect server."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import httpx

CLI_COMMAND = [sys.executable, "-m", "bayes_tasks"]
PREFECT_COMMAND = [sys.executable, "-m", "prefect"]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def run_process(command, log, **options):
    """Run `command` in a new process group with its output in `log`, and kill the group on exit."""
    with log.open("a") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=subprocess.STDOUT, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def serve_webhook():
    """Yield the URL of an HTTP server on loopback, and the list of bodies posted to it."""
    bodies = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", bodies
        finally:
            server.shutdown()


def wait_until(condition, timeout_seconds=240):
    """Poll `condition` and return its first true value. A transport error counts as false."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := condition():
                return result
        time.sleep(0.3)
    raise TimeoutError(f"{condition} was not true within {timeout_seconds} s")


def post_to_api(api, path, **body):
    """POST `body` to `path` of the Prefect API at `api`, and return the JSON response."""
    response = httpx.post(f"{api}/{path}", json=body, timeout=60)
    return response.raise_for_status().json()
