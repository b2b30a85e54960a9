"""Runs the HTTP server beside the main thread, so that the port answers while that thread loads the models."""

import logging
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI
from tqdm import tqdm

from ovgenai.machine import TERMINATE
from ovgenai.server.middleware import log

_DRAIN_SECONDS = 120
_QUIET_SECONDS = 5
"""The address is announced once the models are loaded, or after this long."""


@contextmanager
def running(app: FastAPI, listener: socket.socket, announcement: str) -> Iterator[Callable[[Callable[[], None]], None]]:
    """Yields a function that waits for SIGTERM or Ctrl-C, calls its argument each second, and then drains."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_DRAIN_SECONDS))
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    ended: Future[None] = Future()
    is_loaded = threading.Event()

    def run() -> None:
        try:
            server.run([listener])
        finally:
            ended.set_result(None)

    def announce() -> None:
        is_loaded.wait(_QUIET_SECONDS)
        if not server.should_exit:
            tqdm.write(announcement, file=sys.stderr)

    def serve(tick: Callable[[], None]) -> None:
        signal.signal(TERMINATE, server.handle_exit)
        is_loaded.set()
        while not wait([ended], 1).done:
            tick()

    for work in (run, announce):
        threading.Thread(target=work, daemon=True).start()
    try:
        yield serve
    finally:
        if not is_loaded.is_set():  # the requests that wait for a model will never get it
            server.config.timeout_graceful_shutdown = 1
        server.should_exit = True
        wait([ended])
        log.removeHandler(handler)
