"""One module per contender, each run as a worker process.

A module defines a class that loads a model, and hands that class to `serve`. It imports nothing else from the harness,
so that it runs in an environment that holds only the contender. Decoding is greedy, and the methods are:

- `ask(prompt, images, max_new_tokens)`: one turn of a chat. Reading and preprocessing the files is part of the job.
- `complete(prompts, tokens)`: exactly that many tokens after each prompt, taken as it is. Several run at once.
- `transcribe(path)`: a WAV file of English at 16 kHz, with timestamps.
- `transcribe_as_usual(path)`: any recording, with the contender's own defaults.
- `transcribe_quickly(path)`: English with pauses, with timestamps, a voice filter and any batching.
- `parse(path)`: a PDF to Markdown.
- `prepare_to_parse(path)` loads all that parsing may need, and `markdown_by_page(path)` gives a text for each page.
- `speak(text, voice, frames)`: that many frames, sampled, in the voice of a WAV file.
- `embed_pictures(paths)`: a vector for each file. The answer is the cosine of the first two.
- `rerank(query, texts)` and `rank(state, options)`: the best of them.

They return a dict of figures. Its `seconds` run to the first token; left out, they are those of the whole call.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Sized
from typing import Any

Figures = dict[str, Any]


def _with_rates(figures: Figures, elapsed: float) -> Figures:
    if (tokens := figures.pop("tokens", 1)) == 1:
        return {"seconds": elapsed, **figures}
    rates = {"seconds": elapsed, "tokens_per_second": tokens / elapsed}
    if "seconds" in figures:
        rates["token_ms"] = 1000 * (elapsed - figures["seconds"]) / (tokens - 1)
    return rates | figures


def serve(load: Callable[..., object]) -> None:
    """Load with the JSON options in the first argument, then time one call per line of standard input."""
    # Libraries print, some from native code: keep the real standard output for replies alone.
    with os.fdopen(os.dup(1), "w", encoding="utf-8") as replies:
        os.dup2(2, 1)
        contender = load(**json.loads(sys.argv[1]))
        for line in sys.stdin:
            method, arguments = json.loads(line)
            start = time.perf_counter()
            figures = getattr(contender, method)(**arguments)
            elapsed = time.perf_counter() - start
            print(json.dumps(_with_rates(figures, elapsed) | {"whole_seconds": elapsed}), file=replies, flush=True)


def speech_figures(chunks: Iterable[Sized]) -> Figures:
    """Of speech at 24 kHz, in frames of 80 ms. Its `seconds` run to the first sound."""
    start, times, samples = time.perf_counter(), [], 0
    for chunk in chunks:
        times.append(time.perf_counter() - start)
        samples += len(chunk)
    rate = samples / 1920 / times[-1]
    return {"seconds": times[0], "frames_per_second": rate, "real_time_factor": 12.5 / rate}
