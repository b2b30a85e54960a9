"""The only way from a request's URLs to bytes. Nothing that a client wrote reaches the pipelines as a path."""

import base64
import time
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ovgenai.errors import InputError
from ovgenai.server.files import SCHEME
from ovgenai.server.service import Service

_FETCH_SECONDS = 30
_PORTS = {"http": 80, "https": 443}


class Sources:
    """The media of one request. What is fetched and read for it may add up to one body's limit."""

    def __init__(self, service: Service) -> None:
        policy = service.policy
        self._uploads = service.uploads
        self._uploaded = 0
        self._policy = policy
        self._room = policy.max_body
        self._deadline = time.monotonic() + _FETCH_SECONDS

    def read(self, url: str, where: str) -> bytes:
        if url.startswith(SCHEME):
            return self._upload(url, where)
        try:
            if url.startswith("data:"):
                return base64.b64decode("".join(url.partition(";base64,")[2].split()), validate=True)
            data = self._fetch(url, where) if urlsplit(url).scheme in _PORTS else self._open(url, where)
        except InputError:
            raise
        except (OSError, ValueError, HTTPException) as error:
            raise InputError(f"Cannot read {where}: {getattr(error, 'strerror', None) or error}.") from error
        self._room -= len(data)
        if self._room < 0:
            raise InputError(f"With {where}, the media pass {self._policy.max_body_mb} MiB, which is the limit.")
        return data

    def _upload(self, url: str, where: str) -> bytes:
        data = self._uploads.get(url, where).content
        self._uploaded += len(data)
        most = self._policy.max_upload
        if self._uploaded > most:
            raise InputError(f"The files together are larger than {most >> 20} MiB, which is the limit.")
        return data

    def _fetch(self, url: str, where: str) -> bytes:
        """Fetches a URL.

        It follows no redirect, which could lead anywhere. A host listed without a port has its usual ones.
        """
        parts = urlsplit(url)
        port = parts.port or _PORTS[parts.scheme]
        listed = (urlsplit(f"//{entry}") for entry in self._policy.media_hosts)
        if not any(
            parts.hostname == entry.hostname and port == (entry.port or _PORTS[parts.scheme]) for entry in listed
        ):
            raise InputError(f"{where} is on a host that this server does not fetch from. Send it as a data URL.")
        kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        connection = kind(parts.hostname or "", port, timeout=_FETCH_SECONDS)
        data = bytearray()
        try:
            connection.request("GET", parts._replace(scheme="", netloc="", fragment="").geturl() or "/")
            response = connection.getresponse()
            if response.status != 200:
                raise InputError(f"The host of {where} answered {response.status}. Redirects are not followed.")
            while len(data) <= self._room and (block := response.read1(1 << 20)):
                data += block
                if time.monotonic() > self._deadline:
                    raise TimeoutError(f"it took more than {_FETCH_SECONDS} s")
            return bytes(data)
        finally:
            connection.close()

    def _open(self, url: str, where: str) -> bytes:
        """The message is the same for a file that is not there, so that it tells nothing of the disk."""
        refusal = InputError(f"{where} is not a file that this server may read. Send it as a data URL.")
        name = url2pathname(urlsplit(url).path) if url.startswith("file:///") else url
        if not self._policy.media_folder or name.replace("\\", "/").startswith("//"):  # Windows would call that host
            raise refusal
        folder = self._policy.media_folder.resolve()
        path = Path(folder, name).resolve()
        if not (path.is_relative_to(folder) and path.is_file()):
            raise refusal
        with path.open("rb") as file:
            return file.read(self._room + 1)
