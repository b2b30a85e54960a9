"""Mixtures of experts. All experts must fit in memory, though a token reads only a few."""

import sys

import ovgenai


def main(out: str, model: str = "ibm-granite/granite-3.1-1b-a400m-instruct") -> None:
    package = ovgenai.export_model(model, out, weights="int8")
    print(ovgenai.LLMPipeline(package).generate("Why is the sky blue?", max_new_tokens=32))


if __name__ == "__main__":
    main(*sys.argv[1:])
