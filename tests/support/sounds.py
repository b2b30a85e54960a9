"""Speech from espeak-ng, and files to hold it."""

import io
import shutil
import subprocess
import wave
from functools import cache

import av
import numpy as np

RATE = 16000
HAS_VOICE = shutil.which("espeak-ng") is not None
_SUBJECTS = ("The doctor", "My sister", "The old farmer", "Our teacher", "A young pilot", "The new student")
_DEEDS = (
    "opened the window",
    "bought some bread",
    "painted the kitchen",
    "wrote a long letter",
    "lost a black umbrella",
)
_TIMES = ("on Monday", "after dinner", "in the morning", "last summer", "before the storm", "at midnight", "yesterday")
LAST_WORDS = "Thank you for listening to this story about the elephant."


def resampled(samples, rate, wanted):
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate, resampler = rate, av.AudioResampler("flt", "mono", wanted)
    return np.concatenate([out.to_ndarray()[0] for out in [*resampler.resample(frame), *resampler.resample(None)]])


@cache
def spoken(text, voice="en-us"):
    """float32 at 16 kHz."""
    command = ["espeak-ng", "-v", voice, "-s", "145", "--stdout", "--stdin"]
    with wave.open(
        io.BytesIO(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)
    ) as file:
        samples = np.frombuffer(file.readframes(1 << 28), np.int16).astype(np.float32) / 32768
        return resampled(samples, file.getframerate(), RATE)


def story(sentences):
    """No two sentences are alike. Each takes about three seconds."""
    lines = (" ".join(words[index % len(words)] for words in (_SUBJECTS, _DEEDS, _TIMES)) for index in range(sentences))
    return f"{'. '.join(lines)}. {LAST_WORDS}"


def write(path, samples, rate=RATE, channels=1):
    codec = {"wav": "pcm_s16le", "mp3": "libmp3lame", "m4a": "aac", "mkv": "aac", "ogg": "libopus"}.get(path.suffix[1:])
    with av.open(str(path), "w") as container:
        layout = {1: "mono", 2: "stereo", 6: "5.1"}[channels]
        stream = container.add_stream(codec or path.suffix[1:], rate=rate, layout=layout)
        container.start_encoding()
        if len(samples):
            samples = samples if rate == RATE else resampled(samples, RATE, rate)
            frame = av.AudioFrame.from_ndarray(np.tile(samples, (channels, 1)), format="fltp", layout=layout)
            frame.sample_rate, frame.pts = rate, 0
            container.mux([*stream.encode(frame), *stream.encode()])
    return path
