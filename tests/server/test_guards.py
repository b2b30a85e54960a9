"""The server's access control, request limits, cancellation and behaviour under load."""

import json
import os
import random
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import openai
import psutil
import pytest
from PIL import Image

import ovgenai
from ovgenai.runtime.tasks.scoring.encoder import Encoder
from tests.server.chatting import PHOTO, asking, data_url, png
from tests.support.awkward import picture
from tests.support.waiting import is_soon

ENDLESS = {"model": "eyes", "max_tokens": 4000, "ignore_eos": True, "messages": [{"role": "user", "content": "Go on."}]}


@pytest.fixture(scope="module")
def server(serving, package):
    with serving(f"eyes={package('idefics3')}") as running:
        yield running


def test_foreign_host_and_origin_headers_are_refused(server):
    with server.http() as http:
        assert http.get("/health", headers={"Host": "localhost:1"}).json() == {"status": "ok"}
        for headers in ({"Host": "rebound.example"}, {"Host": "127.0.0.1.example"}, {"Origin": "http://other.example"}):
            assert http.post("/v1/completions", json={"prompt": "a"}, headers=headers).status_code == 403


def test_an_allowed_origin_can_call_from_a_browser(serving_here):
    with serving_here({}, origins=["https://app.example"], api_key="k") as server:
        http, ours = server.http(), {"Origin": "https://app.example"}
        asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        replies = [http.options("/v1/messages", headers=ours | asked), http.get("/v1/models", headers=ours)]
        replies += [
            http.get("/v1/models", headers={"x-api-key": "k"} | each)
            for each in (ours, {"Origin": "https://b.example"})
        ]
    assert [(each.status_code, each.headers.get("access-control-allow-origin")) for each in replies] == [
        *((status, ours["Origin"]) for status in (200, 401, 200)),
        (403, None),
    ]


@pytest.mark.skipif(os.name != "posix", reason="needs a memory cap")
@pytest.mark.slow
def test_no_body_within_the_limit_takes_much_memory(serving, package):
    models = {"text": package("llama"), "reranker": package("bert"), "clm": package("clm"), "kev": package("kev")}
    models["embedder"] = package("bert-embedder", "auto")

    def bodies(text, count):
        yield "embeddings", {"input": text}, 200
        yield "embeddings", {"input": [text[:4000]] * min(count, 200)}, 200
        yield "rerank", {"query": text, "documents": [text]}, 200
        yield "rank", {"model": "clm", "state": text, "candidates": ["a", "b"]}, 200
        yield "systemone", {"state": text, "questions": {"wet": {"type": "noul"}}}, 400
        yield "completions", {"prompt": text}, 400
        yield "chat/completions", {"messages": [{"role": "user", "content": text}]}, 400
        for route, key in (("chat/completions", "messages"), ("messages", "messages"), ("responses", "input")):
            yield route, {key: [{}] * count}, 400
            yield route, {key: [{}] * (10 * count)}, 400

    with serving(*(f"{name}={path}" for name, path in models.items())) as server:
        http, process = server.http(), psutil.Process(server.process.pid)
        for route, body, _ in bodies("a cat " * 9000, 200):
            http.post(f"/v1/{route}", json=body)
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + (300 << 20), psutil.RLIM_INFINITY))
        for route, body, status in bodies("a cat " * 1_500_000, 400_000):
            assert (route, http.post(f"/v1/{route}", json=body).status_code) == (route, status)


def test_a_ranking_ends_when_its_client_leaves(serving_here, package, monkeypatch):
    batches, infer = [], Encoder._inputs
    monkeypatch.setattr(Encoder, "_inputs", lambda *arguments: batches.append(time.sleep(0.05)) or infer(*arguments))
    with serving_here({"reranker": ovgenai.TextRerankPipeline(package("bert"), batch_size=1)}) as server:
        with raw_post(
            server, json.dumps({"state": "a", "candidates": list(map(str, range(250)))}).encode(), route="rank"
        ):
            assert is_soon(lambda: batches)
        assert is_soon(lambda: server.metric("ovgenai_requests_in_flight") == 0)
    assert len(batches) < 100


@pytest.fixture
def site(tmp_path):
    """A web server of our own for `tmp_path`, and the paths that it was asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    (tmp_path / "media" / "folder").mkdir(parents=True)
    for name in ("media/a.png", "secret.png"):
        (tmp_path / name).write_bytes(PHOTO)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{web.server_port}", asked
        web.shutdown()


def test_urls_and_paths_are_refused_by_default(client, site, tmp_path):
    for url in (f"http://{site[0]}/secret.png", str(tmp_path / "secret.png"), (tmp_path / "secret.png").as_uri()):
        with pytest.raises(openai.BadRequestError, match="Send it as a data URL"):
            client.chat.completions.create(model="eyes", messages=asking(url))
    with pytest.raises(openai.BadRequestError, match="has no image_url"):
        client.chat.completions.create(
            model="eyes",
            messages=[{"role": "user", "content": [{"type": "image_url", "path": str(tmp_path / "secret.png")}]}],
        )
    assert site[1] == []


def raw_post(server, body, length=None, route="chat/completions"):
    connection = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), timeout=30)
    head = f"POST /v1/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_disconnect_cancels_its_request(server, stream):
    cancelled, tokens = server.metric("ovgenai_cancelled_total"), server.metric("ovgenai_tokens_total")
    with raw_post(server, json.dumps(ENDLESS | {"stream": stream}).encode()):
        assert is_soon(lambda: server.metric("ovgenai_requests_in_flight") == 1)
        time.sleep(0.1)
    assert is_soon(lambda: server.metric("ovgenai_requests_in_flight") == 0)
    assert server.metric("ovgenai_cancelled_total") == cancelled + 1
    assert server.metric("ovgenai_tokens_total") < tokens + 4000


@pytest.mark.skipif(os.name != "posix", reason="needs signals and a memory cap")
@pytest.mark.slow
def test_api_key_media_allowlist_size_limits_full_queue_and_graceful_shutdown(serving, package, site, tmp_path):
    (tmp_path / "media" / "link.png").symlink_to(tmp_path / "secret.png")
    settings = ["--api-key", "k", "--media-host", site[0], "--media-folder", tmp_path / "media", "--max-frames", 2]
    with serving(f"eyes={package('idefics3')}", *settings, "--max-running", 1, "--max-queue", 0) as server:
        with pytest.raises(openai.AuthenticationError):
            server.client("wrong").models.list()
        create, http = (
            partial(server.client("k").chat.completions.create, model="eyes", max_tokens=4),
            server.http(headers={"Authorization": "Bearer k"}),
        )

        def idle():
            assert is_soon(lambda: "ovgenai_requests_in_flight 0.0" in http.get("/metrics").text)

        def ask(*urls):
            idle()
            return create(messages=asking(*urls)).choices[0].message.content

        assert (
            ask(f"http://{site[0]}/secret.png")
            == ask("a.png")
            == ask((tmp_path / "media" / "a.png").as_uri())
            == ask(data_url(PHOTO))
        )
        refused = [
            "../secret.png",
            "link.png",
            str(tmp_path / "secret.png"),
            f"http://{site[0]}/media/folder",
            f"{server.url}/health",
        ]
        for urls in (*([url] for url in refused), ["a.png"] * 3):
            with pytest.raises(openai.BadRequestError):
                ask(*urls)
        assert site[1] == ["/secret.png", "/media/folder"]  # and not where that redirects

        process = psutil.Process(server.process.pid)
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + (200 << 20), psutil.RLIM_INFINITY))
        with pytest.raises(openai.BadRequestError, match="10000x10000; the limit is 64 megapixels"):
            ask(data_url(png(Image.new("1", (10000, 10000)))))
        with raw_post(server, b"{", length=1 << 40) as connection:
            assert b" 401 " in connection.recv(99)
        idle()
        assert http.post("/v1/completions", content=(bytes(1 << 20) for _ in range(40))).status_code == 413
        assert http.post("/v1/completions", content=bytes(33 << 20)).status_code == 413

        idle()
        stream = create(
            messages=asking(),
            max_tokens=1500,
            stream=True,
            stream_options={"include_usage": True},
            extra_body={"ignore_eos": True},
        )
        with pytest.raises(openai.RateLimitError):
            create(messages=asking())
        server.process.send_signal(signal.SIGTERM)
        assert list(stream)[-1].usage.completion_tokens == 1500
        assert server.process.wait(30) == 0


@pytest.mark.slow
def test_a_load_with_disconnects_and_bad_bodies(server):
    questions = [
        asking(*[data_url(png(picture(40 + index, 50)))] * (index % 2), text=f"What is {index}?") for index in range(24)
    ]
    bodies = [json.dumps({"model": "eyes", "messages": each, "max_tokens": 6}).encode() for each in questions]
    http, rng = server.http(), random.Random(0)
    alone = [http.post("/v1/chat/completions", content=body).json()["choices"] for body in bodies]

    def visit(plan):
        kind, index = plan
        if kind == 0:
            raw_post(server, json.dumps(ENDLESS | {"stream": index % 2 == 0}).encode()).close()
        elif kind == 1:
            raw_post(server, bodies[index][:50], len(bodies[index])).close()
        elif kind == 2:
            bad = [bodies[index][:-9], b"[" * 9999, b'{"messages": 3}', bodies[index].replace(b"user", b"\xff"), b""]
            assert http.post("/v1/chat/completions", content=bad[index % 5]).status_code == 400
        else:
            assert http.post("/v1/chat/completions", content=bodies[index]).json()["choices"] == alone[index]

    sizes = []
    with ThreadPoolExecutor(32) as clients:
        for _ in range(4):
            list(clients.map(visit, [(rng.randrange(12), rng.randrange(24)) for _ in range(250)]))
            assert is_soon(lambda: server.metric("ovgenai_requests_in_flight") == 0)
            sizes.append(psutil.Process(server.process.pid).memory_info().rss)
    assert 'status="500"' not in http.get("/metrics").text
    assert sizes[-1] - sizes[1] < 30 << 20
