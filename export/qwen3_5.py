"""Qwen3.5 and 3.6. Most layers are recurrent, so the KV cache is small, and callers take turns."""

import sys
from pathlib import Path

import ovgenai

SAMPLES = Path(__file__).parents[1] / "samples"


def main(out: str, model: str = "Qwen/Qwen3.5-4B") -> None:
    package = ovgenai.export_model(model, out, weights="int4")
    print(ovgenai.VLMPipeline(package).generate("What is this?", images=[SAMPLES / "coffee.jpg"], max_new_tokens=32))


if __name__ == "__main__":
    main(*sys.argv[1:])
