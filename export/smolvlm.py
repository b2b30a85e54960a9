"""SmolVLM, SmolVLM2 and Idefics3. The small models need int8: int4 visibly changes their answers."""

import sys
from pathlib import Path

import ovgenai

PHOTO = Path(__file__).parents[1] / "samples" / "coffee.jpg"


def main(out: str, model: str = "HuggingFaceTB/SmolVLM-256M-Instruct") -> None:
    pipe = ovgenai.VLMPipeline(ovgenai.export_model(model, out, weights="int8"))
    print(pipe.generate("What is this?", images=[PHOTO], max_new_tokens=32))


if __name__ == "__main__":
    main(*sys.argv[1:])
