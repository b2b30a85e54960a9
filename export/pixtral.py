"""Pixtral and Mistral 3. A large picture costs up to 4096 tokens, so give it a budget."""

import sys
from pathlib import Path

import ovgenai

PHOTO = Path(__file__).parents[1] / "samples" / "coffee.jpg"


def main(out: str, model: str = "mistral-community/pixtral-12b") -> None:
    pipe = ovgenai.VLMPipeline(ovgenai.export_model(model, out, weights="int4", group_size=128))
    print(pipe.generate("What is this?", images=[PHOTO], max_visual_tokens=1024, max_new_tokens=32))


if __name__ == "__main__":
    main(*sys.argv[1:])
