"""Qwen3-TTS. Time goes into reading the predictor's weights 15 times a frame, so they should be narrow."""

import sys
from pathlib import Path

import ovgenai

VOICE = Path(__file__).parents[1] / "samples" / "question.wav"


def main(out: str, model: str = "Qwen/Qwen3-TTS-12Hz-0.6B-Base") -> None:
    pipe = ovgenai.Text2SpeechPipeline(ovgenai.export_model(model, out, weights="int8"))
    pipe.generate("Good morning.", voice=VOICE, language="en", max_new_tokens=40).save(target := f"{out}.wav")
    print(target)


if __name__ == "__main__":
    main(*sys.argv[1:])
