"""Phi-3-vision and Phi-3.5-vision. Each crop of 336x336 pixels costs 144 tokens, and so does the overview."""

import sys
from pathlib import Path

import ovgenai

PHOTO = Path(__file__).parents[1] / "samples" / "coffee.jpg"


def main(out: str, model: str = "microsoft/Phi-3.5-vision-instruct") -> None:
    pipe = ovgenai.VLMPipeline(ovgenai.export_model(model, out, weights="int4", group_size=128))
    print(pipe.generate("<|image_1|>What is this?", images=[PHOTO], max_visual_tokens=768, max_new_tokens=32))


if __name__ == "__main__":
    main(*sys.argv[1:])
