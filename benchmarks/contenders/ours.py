"""ovgenai."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import ovgenai
from benchmarks.contenders import Figures, serve, speech_figures
from ovgenai.media.pages import open_pages


class Ours:
    def __init__(self, folder: str, pipeline: str = "VLMPipeline", load: dict | None = None, **options: Any) -> None:
        start = time.perf_counter()
        self._pipe = getattr(ovgenai, pipeline)(folder, "CPU", **load or {})
        self._options, self._load_seconds = options, time.perf_counter() - start

    def loading(self) -> Figures:
        return {"load_seconds": self._load_seconds}

    def ask(self, prompt: str, images: list[str], max_new_tokens: int, **options: Any) -> Figures:
        result = self._pipe.generate(prompt, images=images, max_new_tokens=max_new_tokens, **self._options | options)
        metrics = result.perf_metrics
        encoder = {"tiles": metrics.encoded_tiles, "encoder_seconds": metrics.get_vision_encoding_duration().mean / 1e3}
        return _figures(result) | encoder

    def complete(self, prompts: list[str], tokens: int) -> Figures:
        def call(prompt: str) -> Figures:
            return _figures(
                self._pipe.generate([prompt], max_new_tokens=tokens, ignore_eos=True, apply_chat_template=False)
            )

        if len(prompts) == 1:
            return call(prompts[0])
        with ThreadPoolExecutor(len(prompts)) as callers:
            answers = list(callers.map(call, prompts))
        slowest = max(figures["seconds"] for figures in answers)
        return {"tokens": sum(figures["tokens"] for figures in answers), "slowest_first_seconds": slowest}

    def transcribe(self, path: str) -> Figures:
        as_peers = {"fallback_temperatures": (), "vad_filter": False}
        return {"answer": str(self._pipe.generate(path, language="en", return_timestamps=True, **as_peers))}

    def transcribe_as_usual(self, path: str) -> Figures:
        return {"answer": str(self._pipe.generate(path))}

    def transcribe_quickly(self, path: str) -> Figures:
        return {"answer": str(self._pipe.generate(path, language="en", return_timestamps=True))}

    def parse(self, path: str) -> Figures:
        return {"pages": [page.as_json() | {"markdown": page.markdown} for page in self._pipe.stream(path)]}

    def prepare_to_parse(self, path: str) -> Figures:
        if self._pipe._mode == "auto":
            self._pipe._lazy.pipeline().generate(
                "Hello", np.zeros((64, 64, 3), np.uint8), detail="low", max_new_tokens=4
            )
        return self.markdown_by_page(path)

    def markdown_by_page(self, path: str) -> Figures:
        try:
            document = self._pipe.parse(path)
        except ovgenai.Error as error:
            document = error.document
        texts = {page.page: page.markdown for page in document.pages}
        return {"pages": [texts.get(page.number, "") for page in open_pages(path, "")]}

    def speak(self, text: str, voice: str, frames: int) -> Figures:
        def chunks() -> Iterator[Any]:
            yield from self._pipe.stream(text, voice=voice, language="en", max_new_tokens=frames + 1)

        return speech_figures(chunks())

    def embed_pictures(self, paths: list[str]) -> Figures:
        vectors = self._pipe.embed_images(paths)
        return {"answer": f"{np.dot(vectors[0], vectors[1]):.2f}"}

    def rerank(self, query: str, texts: list[str]) -> Figures:
        return {"answer": str([index for index, _ in self._pipe.rerank(query, texts)])}

    def rank(self, state: str, options: list[str]) -> Figures:
        return {"answer": self._pipe.run({"state": state, "candidates": options})["ranked"][0]["key"]}


def _figures(result: Any) -> Figures:
    usage = result.usage
    figures = {"answer": result.texts[0], "prompt_tokens": usage.prompt_tokens, "tokens": usage.completion_tokens}
    if usage.completion_tokens > 1:
        figures["seconds"] = result.perf_metrics.get_ttft().mean / 1e3
    return figures


if __name__ == "__main__":
    serve(Ours)
