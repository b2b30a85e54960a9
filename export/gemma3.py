"""Gemma 3. Every picture becomes one square of 256 tokens; pan-and-scan adds crops, which help on long ones."""

import sys
from pathlib import Path

import ovgenai

PHOTO = Path(__file__).parents[1] / "samples" / "coffee.jpg"


def main(out: str, model: str = "google/gemma-3-4b-it") -> None:
    pipe = ovgenai.VLMPipeline(ovgenai.export_model(model, out, weights="int4"))
    print(pipe.generate("What is this?", images=[PHOTO], pan_and_scan=True, max_new_tokens=32))


if __name__ == "__main__":
    main(*sys.argv[1:])
