"""The official client against a real server, its guards, its page, and a bounded load."""

import base64
import io
import json
import os
import random
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import numpy as np
import openai
import psutil
import pytest
from PIL import Image

import ovgenai
from ovgenai.media.audio import open_audio
from ovgenai.server.forms import Chat
from ovgenai.server.tools import Tools
from tests.support import sounds
from tests.support.awkward import picture
from tests.support.families import scorers, whisper

MODELS = {"eyes": "idefics3", "text": "llama", "ears": "whisper", "reranker": "bert", "clm": "clm", "kev": "kev"}
MODELS |= {"voice": "qwen3_tts-custom"} if find_spec("qwen_tts") else {}
WEATHER = {"type": "object", "properties": {"city": {"$ref": "#/$defs/city"}}, "required": ["city"]}
WEATHER |= {"additionalProperties": False, "$defs": {"city": {"enum": ["Oslo", "Lima"]}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": WEATHER}}]
ENDLESS = {"model": "eyes", "max_tokens": 4000, "ignore_eos": True, "messages": [{"role": "user", "content": "Go on."}]}


def png(pixels):
    (Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


def data_url(content):
    return "data:image/png;base64," + base64.b64encode(content).decode()


def asking(*urls, text="What is this?"):
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"role": "user", "content": [*parts, {"type": "text", "text": text}]}]


PHOTO = png(picture(130, 90))


@pytest.fixture(scope="module")
def server(serving, package, tmp_path_factory):
    embedder = ovgenai.export_model(
        scorers.roberta(tmp_path_factory.mktemp("embedder")), tmp_path_factory.mktemp("e"), progress=False
    )
    with serving(*(f"{name}={package(kind)}" for name, kind in MODELS.items()), f"embedder={embedder}") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with server.client() as opened:
        yield opened


def test_chat_with_a_picture_equals_the_pipeline_streamed_or_not(client, vlm):
    expected = vlm("idefics3").generate("What is this?", PHOTO, max_new_tokens=12)
    create = partial(client.chat.completions.create, model="eyes", messages=asking(data_url(PHOTO)), max_tokens=12)
    whole, (*chunks, last) = (
        create(logprobs=True, top_logprobs=2),
        create(stream=True, stream_options={"include_usage": True}),
    )
    assert (
        whole.choices[0].message.content
        == "".join(each.choices[0].delta.content or "" for each in chunks)
        == expected.texts[0]
    )
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "length")
    for usage in (whole.usage, last.usage):
        assert (usage.prompt_tokens, usage.completion_tokens) == (expected.usage.prompt_tokens, 12)
    assert [len(token.top_logprobs) for token in whole.choices[0].logprobs.content] == [2] * 12
    first, again = ([each.message.content for each in create(n=2, temperature=1, seed=5).choices] for _ in range(2))
    assert first == again != first[::-1]


def test_a_json_schema_and_a_tool_call(client):
    create = partial(client.chat.completions.create, model="text", max_tokens=80)
    form = {"type": "json_schema", "json_schema": {"name": "w", "schema": WEATHER}}
    assert json.loads(create(messages=asking(), response_format=form).choices[0].message.content)["city"] in (
        "Oslo",
        "Lima",
    )
    choice = create(messages=asking(), tools=TOOLS, tool_choice="required").choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content, call.function.name) == ("tool_calls", None, "weather")
    assert json.loads(call.function.arguments)["city"] in ("Oslo", "Lima")
    *_, last = create(
        messages=asking(), tools=TOOLS, tool_choice={"type": "function", "function": {"name": "weather"}}, stream=True
    )
    assert last.choices[0].delta.tool_calls[0].function.arguments == call.function.arguments
    later = [*asking(), choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}]
    assert create(messages=later, tools=TOOLS).choices[0].message.content


@pytest.mark.parametrize(
    ("text", "content", "count"),
    [
        ('Looking.\n<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>', "Looking.", 1),
        (
            '[{"name": "weather", "arguments": {"city": "Oslo"}}, {"name": "weather", "parameters": {"city": "Oslo"}}]',
            None,
            2,
        ),
        (
            '{"name": "other", "arguments": {}} {"name": "weather", "argu',
            '{"name": "other", "arguments": {}} {"name": "weather", "argu',
            0,
        ),
    ],
)
def test_calls_are_found_however_they_are_wrapped(text, content, count):
    left, calls = Tools(Chat(messages=asking(), tools=TOOLS), template_knows=True).read(text)
    assert (left, [call["function"]["arguments"] for call in calls]) == (content, ['{"city": "Oslo"}'] * count)


def test_completions_and_models(client, llm):
    expected = [
        llm("llama").generate(text, max_new_tokens=16, apply_chat_template=False) for text in ("The cat", "A dog")
    ]
    assert [
        each.text for each in client.completions.create(model="text", prompt=["The cat", "A dog"]).choices
    ] == expected
    assert (
        "".join(each.choices[0].text for each in client.completions.create(model="text", prompt="The cat", stream=True))
        == expected[0]
    )
    assert [model.id for model in client.models.list()] == [*MODELS, "embedder"]
    assert client.models.retrieve("kev").id == "kev"


def test_embeddings_reranking_and_decisions(client, package):
    packed, plain = (
        client.embeddings.create(model="embedder", input=["a cat", "the dog"], **form)
        for form in ({}, {"encoding_format": "float"})
    )
    np.testing.assert_allclose([each.embedding for each in packed.data], [each.embedding for each in plain.data])
    assert (np.linalg.norm(packed.data[1].embedding), packed.usage.prompt_tokens > 3) == (pytest.approx(1), True)
    post, texts = partial(client.post, cast_to=object), ["a cat", "the lazy dog", "one word"]
    expected = ovgenai.TextRerankPipeline(package("bert"), precision="f32", top_n=2).rerank("What?", texts)
    results = post("/rerank", body={"query": "What?", "documents": texts, "top_n": 2})["results"]
    assert [(each["index"], each["relevance_score"]) for each in results] == expected
    ranking, asked = {"state": "rain", "candidates": texts}, {"state": "rain", "questions": {"wet": {"type": "noul"}}}
    assert post("/rank", body=ranking | {"model": "clm"}) == ovgenai.RankingSession(
        package("clm"), precision="f32"
    ).run(ranking)
    assert post("/systemone", body=asked) == ovgenai.DecisionSession(package("kev"), precision="f32").run(asked)


def test_transcriptions(client, package, tmp_path):
    file = sounds.write(tmp_path / "a.wav", whisper.CHIRP)
    create = partial(client.audio.transcriptions.create, model="ears", file=file)
    assert (
        create().text
        == ovgenai.WhisperPipeline(package("whisper"), precision="f32").generate(file).texts[0].strip()
        != ""
    )
    assert create(response_format="srt").startswith("1\n00:00:00,")
    verbose = create(response_format="verbose_json", timestamp_granularities=["word", "segment"], language="de")
    assert (verbose.language, bool(verbose.words), bool(verbose.segments)) == ("de", True, True)
    assert client.audio.translations.create(model="ears", file=file).text


@pytest.mark.skipif("voice" not in MODELS, reason="needs qwen-tts")
def test_speech(client):
    create = partial(
        client.audio.speech.create, model="voice", input="Hello.", voice="ryan", extra_body={"max_tokens": 6}
    )
    samples = np.frombuffer(create(response_format="pcm").content, "<i2") / 32768
    assert len(samples) == 5 * 1920
    np.testing.assert_allclose(open_audio(create(response_format="wav").content, 24000).samples(9), samples, atol=1e-4)
    for form in ("mp3", "opus", "aac", "flac"):
        assert len(open_audio(create(response_format=form).content, 24000).samples(9)) >= len(samples)
    with pytest.raises(openai.BadRequestError, match="use one of dylan, ryan"):
        create(voice="bob")


def test_errors_have_openais_form(client, server):
    chat = partial(client.chat.completions.create, model="eyes", messages=asking())
    with pytest.raises(openai.NotFoundError, match="Use eyes or text"):
        chat(model="gpt")
    cases = {
        "No model 'ears'": lambda: chat(model="ears"),
        "messages: List should have at least 1": lambda: chat(messages=[]),
        "temperature is -1": lambda: chat(temperature=-1, stream=True),
        "limit is 4096": lambda: chat(max_tokens=5000),
        "at most 256 characters": lambda: chat(stop="x" * 257),
        "colour: Extra inputs": lambda: chat(extra_body={"colour": 1}),
        r"content\[0\]": lambda: chat(messages=asking(data_url(b"junk"))),
        "text model": lambda: chat(model="text", messages=asking(data_url(PHOTO))),
        "context holds": lambda: client.completions.create(model="text", prompt="7" * 5000),
        "input": lambda: client.embeddings.create(model="embedder", input=[]),
        "not an audio or video file": lambda: client.audio.transcriptions.create(model="ears", file=("a.wav", b"junk")),
        r"\$.candidates is empty": lambda: client.post("/rank", body={"candidates": []}, cast_to=object),
        r"\$.questions is empty": lambda: client.post("/systemone", body={"questions": {}}, cast_to=object),
        "documents": lambda: client.post("/rerank", body={"query": "a"}, cast_to=object),
    }
    for message, call in cases.items():
        with pytest.raises(openai.BadRequestError, match=message):
            call()
    assert server.http().post("/v1/audio/transcriptions", data={"file": "/etc/hostname"}).status_code == 400


def test_other_names_and_other_sites_are_refused(server):
    with server.http() as http:
        assert http.get("/health", headers={"Host": "localhost:1"}).json() == {"status": "ok"}
        for headers in ({"Host": "rebound.example"}, {"Host": "127.0.0.1.example"}, {"Origin": "http://other.example"}):
            assert http.post("/v1/completions", json={"prompt": "a"}, headers=headers).status_code == 403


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


def is_soon(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def raw_post(server, body, length=None):
    connection = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), timeout=30)
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_its_request(server, stream):
    cancelled, tokens = server.metric("ovgenai_cancelled_total"), server.metric("ovgenai_tokens_total")
    with raw_post(server, json.dumps(ENDLESS | {"stream": stream}).encode()):
        assert is_soon(lambda: server.metric("ovgenai_requests_in_flight") == 1)
        time.sleep(0.1)
    assert is_soon(lambda: server.metric("ovgenai_requests_in_flight") == 0)
    assert server.metric("ovgenai_cancelled_total") == cancelled + 1
    assert server.metric("ovgenai_tokens_total") < tokens + 4000


@pytest.mark.skipif(os.name != "posix", reason="needs signals and a memory cap")
def test_an_operators_settings_limits_under_a_memory_cap_a_full_queue_and_draining(serving, package, site, tmp_path):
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


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs the program chromium")
def test_the_page(server, vlm, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    markup = "<img src=x onerror=document.title=1><b>Hi</b>"
    with sync_playwright() as playwright:
        page, asked = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.route(
            "**/chat/completions",
            lambda route: route.continue_(post_data=json.dumps(route.request.post_data_json | {"max_tokens": 8})),
        )
        page.goto(server.url)
        expect(page.locator("#model option")).to_have_text(["eyes", "text"])
        dropped = """bytes => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "a.png", {type: "image/png"}));
            return transfer;
        }"""
        page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(dropped, list(PHOTO))})
        expect(page.locator("#waiting canvas")).to_have_count(1)
        brightness = "canvas => canvas.getContext('2d').getImageData(0, 0, 130, 90).data.reduce((a, b) => a + b)"
        before = page.locator("canvas").evaluate(brightness)
        page.select_option("#prune", "75")
        page.fill("#text", "What is this?")
        page.keyboard.press("Enter")
        expect(page.locator(".assistant small")).to_contain_text("First token", timeout=30_000)
        expected = vlm("idefics3").generate("What is this?", PHOTO, max_new_tokens=8, pruning_ratio=75).texts[0]
        assert page.locator(".assistant p").text_content() == expected.lstrip()
        assert page.locator("canvas").evaluate(brightness) < 0.9 * before

        reply = f"data: {json.dumps({'choices': [{'delta': {'content': markup}}]})}\n\n"
        page.route("**/chat/completions", lambda route: route.fulfill(body=reply))
        expect(page.locator("#send")).to_have_text("Send")
        page.fill("#text", markup)
        page.click("#send")
        expect(page.locator(".assistant p").last).to_have_text(markup)
        assert (page.locator("main img, main b").count(), page.title()) == (0, "ovgenai")
    assert all(url.startswith((server.url, "data:")) for url in asked)
