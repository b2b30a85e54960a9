"""Llama, SmolLM2, Mistral, Qwen2, Qwen3, Phi-3 and Gemma 3's text models. Above a billion parameters, try int4."""

import sys

import ovgenai


def main(out: str, model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    pipe = ovgenai.LLMPipeline(ovgenai.export_model(model, out, weights="int8"))
    print(pipe.generate("What is the capital of France?", max_new_tokens=32))


if __name__ == "__main__":
    main(*sys.argv[1:])
