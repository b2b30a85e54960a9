"""LLaVA 1.5, LLaVA-NeXT and Granite Vision. The last two tile a picture; a token budget picks a smaller grid."""

import sys
from pathlib import Path

import ovgenai

PHOTO = Path(__file__).parents[1] / "samples" / "coffee.jpg"


def main(out: str, model: str = "llava-hf/llava-1.5-7b-hf") -> None:
    pipe = ovgenai.VLMPipeline(ovgenai.export_model(model, out, weights="int4", group_size=128))
    print(pipe.generate("What is this?", images=[PHOTO], max_visual_tokens=2048, max_new_tokens=32))


if __name__ == "__main__":
    main(*sys.argv[1:])
