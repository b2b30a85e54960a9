"""ovgenai."""

from typing import Any

import ovgenai
from benchmarks.contenders import serve


class Ours:
    def __init__(self, folder: str, **options: Any) -> None:
        self._pipe = ovgenai.VLMPipeline(folder, "CPU")
        self._options = options

    def generate(self, prompt: str, images: list[str], max_new_tokens: int) -> str:
        result = self._pipe.generate(prompt, images=images, max_new_tokens=max_new_tokens, **self._options)
        return str(result.texts[0])


if __name__ == "__main__":
    serve(Ours)
