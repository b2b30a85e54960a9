"""What a request for speech returns, and WAV files."""

import io
import os
import shutil
import tempfile
import wave
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.media import markup
from ovgenai.media.audio import pcm16
from ovgenai.package.files import replacing
from ovgenai.runtime.request.metrics import PerfMetrics
from ovgenai.runtime.request.results import GenerationFinishReason

_MOST_SAMPLES = (2**32 - 44) // 2


@dataclass
class Text2SpeechDecodedResults:
    """Each list has one entry for each text."""

    speeches: list[ov.Tensor]
    """float32 `[1, samples]`, from -1 to 1."""
    codes: list[np.ndarray]
    """`[frames, groups]`"""
    finish_reasons: list[GenerationFinishReason]
    output_sample_rate: int
    perf_metrics: PerfMetrics

    def save(self, path: str | os.PathLike[str]) -> None:
        """All the speeches in turn, as one WAV file."""
        write_wav(Path(path), (speech.data[0] for speech in self.speeches), self.output_sample_rate)

    def _repr_html_(self) -> str:
        _encode(file := io.BytesIO(), (speech.data[0] for speech in self.speeches), self.output_sample_rate)
        return markup.audio(file.getvalue())


def write_wav(target: Path, chunks: Iterable[np.ndarray], rate: int) -> None:
    """16-bit mono. The file appears only once it is whole."""
    with replacing(target) as file, tempfile.TemporaryFile() as whole:  # a header is mended last, which no pipe allows
        _encode(whole, chunks, rate)
        whole.seek(0)
        shutil.copyfileobj(whole, file)


def _encode(file: IO[bytes], chunks: Iterable[np.ndarray], rate: int) -> None:
    with wave.open(file, "wb") as wav:
        wav.setparams((1, 2, rate, 0, "NONE", ""))
        for chunk in chunks:
            if wav.tell() + len(chunk) > _MOST_SAMPLES:
                raise InputError("The speech passes the 4 GB that a WAV file holds. Split the text.")
            wav.writeframesraw(pcm16(chunk).tobytes())
