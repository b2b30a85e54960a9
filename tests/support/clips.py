"""Videos that the tests draw."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image, ImageDraw

from tests.support.awkward import picture

CODECS = {"mp4": "libx264", "mov": "libx264", "mkv": "libx264", "avi": "mpeg4", "webm": "libvpx", "gif": "gif"}


def moving(count, width=112, height=84):
    """Frames that all differ."""
    return [np.roll(picture(width, height), 9 * index, axis=1) for index in range(count)]


def numbered(index):
    """A frame whose number survives any codec, as `number_of` reads it."""
    bits = (index >> np.arange(16) & 1).astype(np.uint8) * 255
    return np.ascontiguousarray(np.broadcast_to(bits.repeat(8)[None, :, None], (32, 128, 3)))


def number_of(frame):
    return int((frame[16, 4::8, 1] > 127) @ (1 << np.arange(16)))


def ball(colour, x, size=(320, 240)):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).ellipse((x, 80, x + 80, 160), fill=colour)
    return np.asarray(image)


def write(path, frames, rate=10, *, times=None, rotation=0, options=None, codec_options=None):
    """`times`, in milliseconds, make the frame rate vary."""
    kind = path.suffix[1:]
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(CODECS[kind], rate=rate, options=codec_options)
        stream.pix_fmt = "rgb8" if kind == "gif" else "yuv420p"
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            if not index:
                stream.height, stream.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = (
                (index, 1 / Fraction(rate)) if times is None else (times[index], Fraction(1, 1000))
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_sound(path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", rate=16000)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.float32), format="fltp", layout="mono")
        frame.sample_rate = 16000
        container.mux([*stream.encode(frame), *stream.encode()])
    return path
