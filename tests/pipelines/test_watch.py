"""Watching recordings, live iterators and a stream on loopback."""

import io
import itertools
import json
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from PIL import Image

import ovgenai
from tests.support import clips
from tests.support.scenes import delivery, filmed, room

EMPTY, PARCEL = room(), room(parcel=(150, 170, 14))


@pytest.fixture
def pipe(vlm, monkeypatch):
    """Its model is one that says yes to anything red. `seen` has the pictures that it was asked about."""
    pipe, seen = vlm("idefics3"), []

    def generate(prompt, pixels, **options):
        seen.append(pixels)
        yes = 0.9 if (pixels[..., 0].astype(int) - pixels[..., 2] > 100).any() else 0.2
        shares = {"yes": yes, "no": 1 - yes}
        return SimpleNamespace(texts=[max(shares, key=shares.get)], probabilities=[shares], parsed=[])

    monkeypatch.setattr(pipe, "generate", generate)
    monkeypatch.setattr(pipe, "seen", seen, raising=False)
    return pipe


def times(events):
    return [(event.time, event.answer) for event in events]


def test_a_clip_fires_once_when_the_object_arrives_and_light_never_wakes_the_model(pipe, tmp_path):
    clip = clips.write(tmp_path / "door.mp4", delivery())
    [event] = pipe.watch(clip, "Parcel?", on="yes", interval=0)
    assert (event.time, event.frame, event.answer, event.probability, len(pipe.seen)) == (3, 30, "yes", 0.9, 2)
    assert times(pipe.watch(clip, "Parcel?", choices=["yes", "no"], interval=0)) == [(0, "no"), (3, "yes")]
    assert times(pipe.watch(clip, "Parcel?", threshold=0.95)) == []
    pipe.seen.clear()
    assert times(pipe.watch(clip, "Parcel?", on="yes", region=(0, 0, 1, 0.5))) == []
    assert [pixels.shape for pixels in pipe.seen] == [(120, 320, 3)]


def test_debounce_the_last_frame_and_bgr(pipe):
    flicker = [EMPTY, PARCEL, EMPTY, PARCEL, EMPTY, EMPTY, EMPTY, PARCEL]
    assert [event.frame for event in pipe.watch(flicker, "?", on="yes")] == [1, 3, 7]
    assert [event.frame for event in pipe.watch(flicker, "?", on="yes", debounce=4)] == [1, 7]
    assert times(pipe.watch(iter([EMPTY, EMPTY, PARCEL]), "?", on="yes", fps=100)) == [(0.02, "yes")]
    assert times(pipe.watch([PARCEL[..., ::-1]], "?", on="yes", bgr=True)) == [(0, "yes")]
    np.testing.assert_array_equal(pipe.seen[-1], PARCEL)


def test_a_live_source_gives_its_newest_frame_and_its_errors(pipe):
    may_go_on, is_done = threading.Event(), threading.Event()

    def camera():
        buffer = EMPTY.copy()
        yield buffer
        may_go_on.wait()
        for index in range(50):
            buffer[:] = room(parcel=(4 * index, 170, 14))
            yield buffer
        buffer[:] = 0
        is_done.set()
        raise OSError("unplugged")

    events = pipe.watch(camera(), "?", choices=["yes", "no"], interval=0)
    assert next(events).frame == 0
    may_go_on.set()
    is_done.wait()
    event = next(events)
    assert event.frame == 50 and event.clock
    np.testing.assert_array_equal(event.picture, room(parcel=(196, 170, 14)))
    with pytest.raises(OSError, match="unplugged"):
        next(events)


def test_a_dropped_stream_is_reconnected(pipe):
    pictures = itertools.cycle([EMPTY, PARCEL])

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            if "absent" in self.path:
                return self.send_error(404)
            Image.fromarray(next(pictures)).save(file := io.BytesIO(), "jpeg", quality=95)
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % file.tell()
            self.wfile.write((head + file.getvalue() + b"\r\n") * 3)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:secret@127.0.0.1:{server.server_port}"
        with pytest.warns(UserWarning, match=r"Lost http://127\S+ .* Connecting again"):
            with closing(pipe.watch(f"{url}/live", "?", choices=["yes", "no"], interval=0)) as events:
                assert [event.answer for event in itertools.islice(events, 3)] == ["no", "yes", "no"]
            while any(thread.name == "ovgenai-frames" for thread in threading.enumerate()):
                time.sleep(0.01)
        with pytest.raises(ovgenai.InputError, match=r"Cannot watch http://127[^@]+404"):
            next(pipe.watch(f"{url}/absent", "?"))
        server.shutdown()


def test_memory_is_flat_over_100_000_frames(vlm):
    rng, sizes = np.random.default_rng(0), []
    still = [filmed(room((64, 48)), rng) for _ in range(8)]

    def frames():
        for index in range(100_000):
            if index % 20_000 == 19_999:
                sizes.append(psutil.Process().memory_info().rss)
            yield still[index % 8] if index % 1000 else rng.integers(0, 256, (48, 64, 3), np.uint8)

    assert sum(1 for _ in vlm("idefics3").watch(frames(), "What?", fps=25, max_new_tokens=3)) > 20
    assert sizes[-1] - sizes[0] < 10 << 20


def test_the_command_prints_the_models_own_answers(cli, package, vlm, tmp_path):
    clip, model = clips.write(tmp_path / "door.mp4", delivery()), package("idefics3")
    code, out, _ = cli("watch", model, clip, "What?", "--precision=f32", "--max-new-tokens=4", "--region=0,0,200,200")
    first = next(vlm("idefics3").watch(clip, "What?", max_new_tokens=4, region=(0, 0, 200, 200)))
    assert first.answer == vlm("idefics3").generate("What?", first.picture, max_new_tokens=4).texts[0].strip()
    line = {"time": 0, "answer": first.answer, "probability": pytest.approx(first.probability, abs=1e-3), "frame": 0}
    assert (code, json.loads(out.splitlines()[0])) == (0, line)
    cases = {"absent.mp4": [tmp_path / "absent.mp4", "?"], "file URL": ["file:///a.mp4", "?"]}
    cases |= {"on is 'cat'": [clip, "?", "--on", "cat"], "from 0 to 1": [clip, "?", "--threshold", 80]}
    for message, arguments in cases.items():
        code, _, error = cli("watch", "no/model", *arguments)
        assert (code, message in error) == (2, True)
