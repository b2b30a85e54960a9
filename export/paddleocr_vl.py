"""PaddleOCR-VL and GLM-OCR, which read a page rather than answer questions about it."""

import sys
from pathlib import Path

import ovgenai

SAMPLES = Path(__file__).parents[1] / "samples"


def main(out: str, model: str = "PaddlePaddle/PaddleOCR-VL") -> None:
    package = ovgenai.export_model(model, out)
    print(ovgenai.DocumentPipeline(package, mode="model", max_new_tokens=64).parse(SAMPLES / "report.pdf"))


if __name__ == "__main__":
    main(*sys.argv[1:])
