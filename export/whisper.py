"""Whisper. Its decoder is small, so int8 is as fast as int4 and more exact."""

import sys
from pathlib import Path

import ovgenai

SPEECH = Path(__file__).parents[1] / "samples" / "question.wav"


def main(out: str, model: str = "openai/whisper-base") -> None:
    pipe = ovgenai.WhisperPipeline(ovgenai.export_model(model, out, weights="int8"))
    for chunk in pipe.stream(SPEECH, return_timestamps=True):
        print(f"{chunk.start_ts:5.2f} {chunk.end_ts:5.2f} {chunk.text}")


if __name__ == "__main__":
    main(*sys.argv[1:])
