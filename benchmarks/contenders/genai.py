"""openvino.genai, with its default backend."""

import wave

import numpy as np
import openvino as ov
import openvino_genai
from PIL import Image

from benchmarks.contenders import Figures, serve


class GenAI:
    def __init__(self, folder: str, pipeline: str = "VLMPipeline") -> None:
        self._pipe = getattr(openvino_genai, pipeline)(folder, "CPU")

    def ask(self, prompt: str, images: list[str], max_new_tokens: int) -> Figures:
        pictures = [ov.Tensor(np.array(Image.open(path).convert("RGB"))) for path in images]
        return _figures(self._pipe.generate(prompt, images=pictures, max_new_tokens=max_new_tokens, do_sample=False))

    def complete(self, prompts: list[str], tokens: int) -> Figures:
        options = {"max_new_tokens": tokens, "ignore_eos": True, "apply_chat_template": False, "do_sample": False}
        figures = _figures(self._pipe.generate(prompts, **options))
        return figures if len(prompts) == 1 else {"tokens": len(prompts) * tokens}

    def transcribe(self, path: str) -> Figures:
        with wave.open(path) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        return {"answer": str(self._pipe.generate(samples.tolist(), language="<|en|>", return_timestamps=True))}

    def rerank(self, query: str, texts: list[str]) -> Figures:
        return {"answer": str([index for index, _ in self._pipe.rerank(query, texts)])}


def _figures(result: openvino_genai.DecodedResults) -> Figures:
    metrics = result.perf_metrics
    tokens = metrics.get_num_generated_tokens()
    figures = {"answer": result.texts[0], "prompt_tokens": metrics.get_num_input_tokens(), "tokens": tokens}
    if tokens > 1:
        figures["seconds"] = metrics.get_ttft().mean / 1e3
    return figures


if __name__ == "__main__":
    serve(GenAI)
