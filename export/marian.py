"""MarianMT, or a folder with Marian's own .npz. These models are small, so int8 is the format to use."""

import sys

import ovgenai


def main(out: str, model: str = "Helsinki-NLP/opus-mt-en-de") -> None:
    pipe = ovgenai.TranslationPipeline(ovgenai.export_model(model, out, weights="int8"))
    print(pipe.generate("Dr. Smith drinks coffee. What is in the cup?"))


if __name__ == "__main__":
    main(*sys.argv[1:])
