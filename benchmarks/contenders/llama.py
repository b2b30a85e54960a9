"""llama.cpp through llama-cpp-python. Pictures go through its mtmd library."""

import time
from itertools import islice
from pathlib import Path

from llama_cpp import Llama
from llama_cpp.llama_chat_format import MTMDChatHandler

from benchmarks.contenders import Figures, serve


class LlamaCpp:
    def __init__(self, folder: str, threads: int, context: int) -> None:
        projector = Path(folder, "mmproj.gguf")
        self._llama = Llama(
            str(Path(folder, "model.gguf")),
            chat_handler=MTMDChatHandler(str(projector), verbose=False, use_gpu=False) if projector.exists() else None,
            n_ctx=context,
            # The binding's defaults, half of the cores and no flash attention, are not llama.cpp's own.
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=True,
            verbose=False,
        )

    def ask(self, prompt: str, images: list[str], max_new_tokens: int) -> Figures:
        start, figures = time.perf_counter(), {"answer": ""}
        pictures = [{"type": "image_url", "image_url": {"url": Path(path).as_uri()}} for path in images]
        messages = [{"role": "user", "content": [*pictures, {"type": "text", "text": prompt}]}]
        for chunk in self._llama.create_chat_completion(
            messages, max_tokens=max_new_tokens, temperature=0, repeat_penalty=1, stream=True
        ):
            figures = {"seconds": time.perf_counter() - start, "prompt_tokens": self._llama.n_tokens} | figures
            figures["answer"] += chunk["choices"][0]["delta"].get("content", "")
        return figures

    def complete(self, prompts: list[str], tokens: int) -> Figures:
        start, [prompt] = time.perf_counter(), prompts
        ids = self._llama.tokenize(prompt.encode(), add_bos=False, special=True)
        stream = self._llama.generate(ids, temp=0, repeat_penalty=1)
        first, seconds = next(stream), time.perf_counter() - start
        answer = self._llama.detokenize([first, *islice(stream, tokens - 1)]).decode(errors="replace")
        return {"answer": answer, "seconds": seconds, "prompt_tokens": len(ids), "tokens": tokens}


if __name__ == "__main__":
    serve(LlamaCpp)
