"""Real servers on loopback: each a process of its own, or a thread where a test scripts the model."""

import re
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import httpx2
import openai
import pytest
import uvicorn

from ovgenai.server.app import create_app
from ovgenai.server.policy import Policy


@dataclass
class Server:
    process: subprocess.Popen | None
    url: str
    clients: ExitStack
    """They close with the server. A socket left to the collector would warn in some later test."""

    def client(self, key="none"):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, http_client=self.http())

    def http(self, **options):
        self.clients.callback((http := httpx2.Client(base_url=self.url, trust_env=False, timeout=120, **options)).close)
        return http

    def metric(self, name):
        with self.http() as http:
            return sum(map(float, re.findall(rf"^{name}\S* (\S+)$", http.get("/metrics").text, re.MULTILINE)))


@pytest.fixture(scope="session")
def serving(tmp_path_factory):
    @contextmanager
    def start(*arguments):
        command = [sys.executable, "-m", "ovgenai", "serve", *map(str, arguments), "--port", "0", "--precision", "f32"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as process, ExitStack() as clients:
            try:
                line = process.stderr.readline()
                assert line.startswith("Serving"), line + process.stderr.read()
                yield Server(process, line.split()[-1], clients)
            finally:
                process.kill()

    return start


@pytest.fixture(scope="session")
def serving_here():
    @contextmanager
    def start(pipelines, **policy):
        app = create_app(pipelines, Policy(**policy))
        running = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as clients:
            (thread := threading.Thread(target=running.run, args=([listener],))).start()
            try:
                yield Server(None, f"http://127.0.0.1:{listener.getsockname()[1]}", clients)
            finally:
                running.should_exit = True
                thread.join()

    return start


@pytest.fixture(scope="module")
def client(server):
    with server.client() as opened:
        yield opened
