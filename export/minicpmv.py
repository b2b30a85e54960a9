"""MiniCPM-V 2.5 and 2.6. In 2.6 a picture's overview and each of its slices, up to nine, cost 64 tokens."""

import sys
from pathlib import Path

import ovgenai

PHOTO = Path(__file__).parents[1] / "samples" / "coffee.jpg"


def main(out: str, model: str = "openbmb/MiniCPM-V-2_6") -> None:
    pipe = ovgenai.VLMPipeline(ovgenai.export_model(model, out, weights="int4", group_size=128))
    print(pipe.generate("What is this?", images=[PHOTO], max_visual_tokens=320, max_new_tokens=32))


if __name__ == "__main__":
    main(*sys.argv[1:])
