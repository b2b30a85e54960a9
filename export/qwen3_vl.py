"""Qwen3-VL. A token stands for 32x32 pixels, so the token budget sets the time to a first answer."""

import sys
from pathlib import Path

import ovgenai

PHOTO = Path(__file__).parents[1] / "samples" / "coffee.jpg"


def main(out: str, model: str = "Qwen/Qwen3-VL-2B-Instruct") -> None:
    pipe = ovgenai.VLMPipeline(ovgenai.export_model(model, out, weights="int4", group_size=128))
    print(pipe.generate("What is this?", images=[PHOTO], max_visual_tokens=256, max_new_tokens=32))


if __name__ == "__main__":
    main(*sys.argv[1:])
