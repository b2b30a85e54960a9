"""Gemma 4. The per-layer embeddings of E2B and E4B stay in int8, and a token reads one row of them."""

import sys
from pathlib import Path

import ovgenai

SAMPLES = Path(__file__).parents[1] / "samples"


def main(out: str, model: str = "google/gemma-4-E2B-it") -> None:
    package = ovgenai.export_model(model, out, weights="int4")
    print(ovgenai.VLMPipeline(package).generate("What is this?", images=[SAMPLES / "coffee.jpg"], max_new_tokens=32))


if __name__ == "__main__":
    main(*sys.argv[1:])
