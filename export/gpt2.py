"""GPT-2. It has no chat template, so it continues the prompt. Without a ban on repeats, it soon runs in circles."""

import sys

import ovgenai


def main(out: str, model: str = "openai-community/gpt2") -> None:
    pipe = ovgenai.LLMPipeline(ovgenai.export_model(model, out, weights="int8"))
    print(pipe.generate("The best way to make coffee is", max_new_tokens=32, num_beams=4, no_repeat_ngram_size=3))


if __name__ == "__main__":
    main(*sys.argv[1:])
