"""Where a watch's events go besides standard output: a folder of frames, and a webhook."""

import io
import json
import queue
import re
import threading
import time
import urllib.request
import warnings
from collections import deque
from datetime import datetime
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

from ovgenai.errors import Error, InputError
from ovgenai.package.files import make_folder, replacing

_FRAME = re.compile(r"event-\d{8}-\d{6}-\d{6}-\d+\.jpg")
_PAUSES = (1, 2, 4)
_TIMEOUT = 5
_MOST_WAITING = 256
_LAST_SECONDS = 15


class FrameFolder:
    """Past `max_bytes` the oldest frames go, those of earlier watches too. Files of other names stay."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        make_folder(folder, "--save")
        self._folder = folder
        self._room = max_bytes
        self._kept = deque(
            (path, path.stat().st_size) for path in sorted(folder.iterdir()) if _FRAME.fullmatch(path.name)
        )
        self._room -= sum(size for _, size in self._kept)
        self.failures = 0

    def keep(self, picture: np.ndarray, source: int) -> Path | None:
        """A full disk costs the frame, and not the event."""
        jpeg = io.BytesIO()
        Image.fromarray(picture).save(jpeg, "JPEG", quality=90)
        path = self._folder / f"event-{datetime.now():%Y%m%d-%H%M%S-%f}-{source}.jpg"
        try:
            while self._kept and self._room < jpeg.tell():
                oldest, size = self._kept.popleft()
                self._room += size
                oldest.unlink(missing_ok=True)
            with replacing(path) as file:
                file.write(jpeg.getvalue())
        except (Error, OSError) as error:
            warnings.warn(f"A frame was not saved. {error}", stacklevel=1)
            self.failures += 1
            return None
        self._kept.append((path, jpeg.tell()))
        self._room -= jpeg.tell()
        return path


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        """urllib would follow one with a GET that has no event, and call that delivered."""


class Webhook:
    """Posts events in order, from its own thread. Messages name only the host, since a path may be a secret."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
        except ValueError:
            is_usable = False
        if not (is_usable and re.fullmatch(r"[!-~]+", url)):
            raise InputError("--webhook needs an http or https URL, in ASCII, with no user name or space.")
        self._url = url
        self._host = parts.hostname
        self._waiting: queue.Queue[bytes] = queue.Queue(_MOST_WAITING)
        self._posted = 0
        self._delivered = 0
        threading.Thread(target=self._run, name="ovgenai-webhook", daemon=True).start()

    def post(self, event: dict[str, Any]) -> None:
        self._posted += 1
        try:
            self._waiting.put_nowait(json.dumps(event).encode())
        except queue.Full:
            warnings.warn(f"{_MOST_WAITING} events wait for {self._host}, so a new one is not posted.", stacklevel=1)

    def finish(self) -> int:
        """Waits a while for those that are left, and returns how many were not delivered."""
        with self._waiting.all_tasks_done:
            self._waiting.all_tasks_done.wait_for(lambda: not self._waiting.unfinished_tasks, _LAST_SECONDS)
        return self._posted - self._delivered

    def _run(self) -> None:
        while True:
            self._delivered += self._deliver(self._waiting.get())
            self._waiting.task_done()

    def _deliver(self, body: bytes) -> bool:
        request = urllib.request.Request(self._url, body, {"Content-Type": "application/json"})
        for pause in (*_PAUSES, None):
            try:
                urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT).close()
                return True
            except (OSError, HTTPException, UnicodeError) as error:
                is_final = isinstance(error, HTTPError) and error.code < 500 and error.code not in (408, 429)
                if is_final or pause is None:
                    warnings.warn(f"An event did not reach {self._host}: {error}", stacklevel=1)
                    break
            time.sleep(pause)
        return False
