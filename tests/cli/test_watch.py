"""`ovgenai watch` as it is deployed: its summary, its frames, a webhook, several sources, and a real RTSP server."""

import json
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import av
import numpy as np
import pytest
from PIL import Image

from ovgenai.cli import alerts
from ovgenai.media.feeds import open_feed
from tests.support import clips
from tests.support.paths import ROOT
from tests.support.scenes import delivery, room
from tests.support.waiting import is_soon


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return clips.write(tmp_path_factory.mktemp("clips") / "door.mp4", delivery())


@pytest.fixture
def watch(cli, package):
    def run(*arguments):
        code, out, err = cli("watch", package("idefics3"), *arguments, "--precision=f32")
        return code, [json.loads(line) for line in out.splitlines()], err

    return run


@contextmanager
def receiver(*statuses, delay=0):
    """A webhook that answers with these statuses, and then with 204. Yields its URL and what it got."""
    got, answers = [], iter(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            got.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            time.sleep(delay)
            self.send_response_only(next(answers, 204))
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/secret", got
        finally:
            server.shutdown()


def test_all_shows_the_looks_that_a_threshold_hides(watch, clip):
    code, looks, err = watch(clip, "Parcel?", "--threshold=1", "--all")
    highest = max(look["probability"] for look in looks)
    assert (code, [look["event"] for look in looks]) == (0, [False, False])
    assert err.endswith(f"2 looks and 0 events. The highest probability was {highest:.2f}.\n")
    assert len(watch(clip, "Parcel?", f"--threshold={highest - 0.001}")[1]) == 1


def test_several_sources_with_a_schema_frames_and_a_webhook(watch, clip, tmp_path, monkeypatch):
    monkeypatch.setattr(alerts, "_PAUSES", (0, 0, 0))
    other = shutil.copy(clip, tmp_path / "yard.mp4")
    schema = '{"type": "object", "properties": {"parcel": {"type": "boolean"}}, "required": ["parcel"]}'
    with receiver(503, 500) as (url, got):
        code, events, _ = watch(clip, other, "Look.", "--schema", schema, "--save", tmp_path / "kept", "--webhook", url)
    assert (code, {event["source"] for event in events}) == (0, {str(clip), str(other)})
    assert got == [events[0], events[0], *events]
    assert all(type(event["parsed"]["parcel"]) is bool for event in events)
    assert {Image.open(event["file"]).size for event in events} == {(320, 240)}


@pytest.mark.parametrize(("status", "tries"), [(500, 4), (404, 1), (302, 1)])
def test_an_event_that_is_not_delivered_fails_the_watch_at_its_end(watch, clip, monkeypatch, status, tries):
    monkeypatch.setattr(alerts, "_PAUSES", (0, 0, 0))
    with receiver(*[status] * 9) as (url, got):
        code, events, err = watch(clip, "Parcel?", "--threshold=0", "--webhook", url)
    assert (code, len(events), len(got)) == (1, 1, tries)
    assert ("1 of 1 events were not posted" in err, "secret" in err) == (True, False)


def test_a_slow_webhook_stalls_nothing(monkeypatch):
    monkeypatch.setattr(alerts, "_MOST_WAITING", 2)
    monkeypatch.setattr(alerts, "_LAST_SECONDS", 0)
    with receiver(delay=1) as (url, got), pytest.warns(UserWarning, match="not posted"):
        webhook = alerts.Webhook(url)
        for number in range(9):
            webhook.post({"number": number})
        assert (webhook.finish(), len(got) <= 1) == (9, True)
        webhook._waiting.queue.clear()


def test_the_oldest_frames_go_and_other_files_stay(tmp_path):
    (tmp_path / "event-mine.jpg").write_bytes(bytes(99_999))
    size = alerts.FrameFolder(tmp_path, 10**6).keep(room(), 1).stat().st_size
    folder = alerts.FrameFolder(tmp_path, 3 * size)
    kept = [folder.keep(room(), 1) for _ in range(4)]
    assert set(tmp_path.iterdir()) == {tmp_path / "event-mine.jpg", *kept[1:]}


@pytest.mark.slow
def test_the_first_example_of_the_manual_fires_with_a_margin(cli, monkeypatch):
    monkeypatch.chdir(ROOT)
    model, clip, prompt = re.search(
        r'watch (\S+) (\S+) "(.+)" --on yes', (ROOT / "docs/watching.md").read_text("utf-8")
    ).groups()
    looks = [json.loads(line) for line in cli("watch", model, clip, prompt, "--on", "yes", "--all")[1].splitlines()]
    assert [look["time"] for look in looks if look["event"]] == [3.0]
    assert all(look["probability"] > 0.7 if look["time"] >= 3 else look["probability"] < 0.3 for look in looks)


@contextmanager
def camera(port, folder, level):
    """MediaMTX on loopback, with a stream of one grey level."""
    others = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)
    config = {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "paths": {"door": {}}} | others
    (folder / "mediamtx.yml").write_text(json.dumps(config), "utf-8")
    stop = threading.Event()

    def publish():
        with (
            suppress(av.FFmpegError, OSError),
            av.open(f"rtsp://127.0.0.1:{port}/door", "w", "rtsp", {"rtsp_transport": "tcp"}) as out,
        ):
            stream = out.add_stream("libx264", 20, {"tune": "zerolatency", "g": "5"}, width=64, height=48)
            while not stop.wait(0.05):
                out.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), level, np.uint8))))

    with subprocess.Popen(["mediamtx"], cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        publisher = threading.Thread(target=publish)
        try:
            assert any("listener opened" in line for line in server.stdout)
            publisher.start()
            assert any("is publishing" in line or "stream is available" in line for line in server.stdout)
            yield
        finally:
            server.kill()
            stop.set()
            publisher.join()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs mediamtx on PATH; .ci/run installs it")
def test_rtsp_with_a_drop_and_a_reconnect(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with closing(open_feed(f"rtsp://127.0.0.1:{port}/door")) as feed, pytest.warns(UserWarning, match="Lost rtsp://"):
        for level in (40, 200):
            with camera(port, tmp_path, level):
                assert is_soon(lambda level=level: abs(next(feed).load().mean() - level) < 5)
