"""Recordings and clips with the flaws that real ones have."""

from fractions import Fraction

import av
import numpy as np

from tests.support import clips, sounds


def film(path, parts, codec, video_codec="mpeg4", seconds=None):
    """Each part is a start time and samples at 16 kHz. The picture starts at 0, and has two frames a second."""
    rate = 48000
    seconds = seconds or parts[-1][0] + len(parts[-1][1]) / sounds.RATE
    with av.open(str(path), "w") as container:
        video = container.add_stream(video_codec, 25, width=128, height=32, pix_fmt="yuv420p")
        audio, packets = container.add_stream(codec, rate, layout="mono"), []
        for index in range(round(2 * seconds)):
            frame = av.VideoFrame.from_ndarray(clips.numbered(index), format="rgb24")
            frame.pts, frame.time_base = 25 * index // 2, Fraction(1, 25)
            packets += video.encode(frame)
        packets += video.encode()
        for start, samples in parts:
            encoder = av.CodecContext.create(codec, "w")  # its own, since an encoder would close the gap
            encoder.sample_rate, encoder.layout, encoder.format = rate, "mono", audio.format
            encoder.bit_rate, encoder.time_base = 64000, Fraction(1, rate)
            frame = av.AudioFrame.from_ndarray(sounds.resampled(samples, sounds.RATE, rate)[None], "flt", "mono")
            frame.sample_rate, frame.pts, frame.time_base = rate, round(start * rate), Fraction(1, rate)
            for packet in [*encoder.encode(frame), *encoder.encode()]:
                packet.stream = audio
                packets.append(packet)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def overwrite(path, start, end, *, is_noise=False):
    """Between two shares of the file's size."""
    data = bytearray(path.read_bytes())
    first, count = int(start * len(data)), int((end - start) * len(data))
    data[first : first + count] = np.random.default_rng(0).bytes(count) if is_noise else bytes(count)
    path.write_bytes(data)
    return path


def blank_frames(path, numbers):
    """Zeros in place of those frames of a video, in the order in which they are stored."""
    data = path.read_bytes()
    with av.open(str(path)) as container:
        for number, packet in enumerate(container.demux(video=0)):
            if number in numbers:
                start = data.index(bytes(packet), packet.pos)
                data = data[:start] + bytes(packet.size) + data[start + packet.size :]
    path.write_bytes(data)
    return path


def clip(path, frames, codec, *, aspect=None, rotation=0):
    """Ten frames a second, with a keyframe in every five. `aspect` is a pixel's width over its height."""
    with av.open(str(path), "w") as container:
        height, width = frames[0].shape[:2]
        stream = container.add_stream(codec, 10, {"g": "5"}, width=width, height=height)
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        if rotation:
            stream.set_display_rotation(rotation)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return path
