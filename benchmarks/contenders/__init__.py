"""One module per contender, each run as a worker process.

A module defines a class that loads a model and has a `generate` method, and hands that class to `serve`. It imports
nothing else from the harness, so that it runs in an environment that holds only the contender.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Protocol


class Generator(Protocol):
    def generate(self, prompt: str, images: list[str], max_new_tokens: int) -> str:
        """Answer greedily. Reading and preprocessing the picture files is part of the job."""


def serve(load: Callable[..., Generator]) -> None:
    """Load with the JSON options in the first argument, then time one request per line of standard input."""
    # Libraries print, some from native code: keep the real standard output for replies alone.
    with os.fdopen(os.dup(1), "w", encoding="utf-8") as replies:
        os.dup2(2, 1)
        generator = load(**json.loads(sys.argv[1]))
        for line in sys.stdin:
            request = json.loads(line)
            start = time.perf_counter()
            text = generator.generate(**request)
            seconds = time.perf_counter() - start
            print(json.dumps({"text": text, "seconds": seconds}), file=replies, flush=True)
