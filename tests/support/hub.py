"""A model hub on loopback, with as much of its protocol as huggingface_hub needs to download."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_ROUTE = re.compile(r"(/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)(?:/(.+))?)?")


class Hub:
    def __init__(self):
        self.revisions, self.fetched, self.refusal = {}, [], None
        self.absent_commit = None  # which a mirror's cards name

    def publish(self, name, folder, ref="main", **more):
        """Returns the commit."""
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        commit = hashlib.sha1(repr(sorted((files := files | more).items())).encode()).hexdigest()
        self.revisions[name, ref] = self.revisions[name, commit] = commit, files
        return commit

    def answer(self, method, path):
        """A status, headers and a body."""
        if self.refusal:
            return *self.refusal, b"{}"
        if not (match := _ROUTE.fullmatch(path)) or not any(name == match[2] for name, _ in self.revisions):
            return 404, {"X-Error-Code": "RepoNotFound"}, b"{}"
        _, name, kind, ref, file = match.groups()
        if ref and ref == self.absent_commit:
            return 404, {}, b"{}"
        if (name, ref or "main") not in self.revisions:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b"{}"
        commit, files = self.revisions[name, ref or "main"]
        if kind == "resolve":
            self.fetched += [file] * (method == "GET")
            return 200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(files[file]).hexdigest()}"'}, files[file]
        listed = [
            {"type": "file", "path": file, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for file, data in files.items()
        ]
        return (
            200,
            {},
            json.dumps(listed if kind == "tree" else {"id": name, "sha": self.absent_commit or commit}).encode(),
        )


@contextmanager
def serving_hub():
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = hub.answer(self.command, unquote(urlsplit(self.path).path))
            self.send_response_only(status)
            for header in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        hub.url, hub.stop = f"http://127.0.0.1:{server.server_port}", lambda: (server.shutdown(), server.server_close())
        yield hub
        server.shutdown()
