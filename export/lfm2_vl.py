"""LFM2-VL. It is small enough for int8, which changes its answers less than int4."""

import sys
from pathlib import Path

import ovgenai

SAMPLES = Path(__file__).parents[1] / "samples"


def main(out: str, model: str = "LiquidAI/LFM2-VL-450M") -> None:
    package = ovgenai.export_model(model, out)
    print(ovgenai.VLMPipeline(package).generate("What is this?", images=[SAMPLES / "coffee.jpg"], max_new_tokens=32))


if __name__ == "__main__":
    main(*sys.argv[1:])
