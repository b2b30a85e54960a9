"""Qwen3-Reranker: a language model that is asked whether a document meets a query, and scored by its yes or no."""

import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ovgenai.errors import ModelError
from ovgenai.package.manifest import GENERATION, Package
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.engine.prompt import Prompt, TextChunk
from ovgenai.runtime.engine.scheduler import Admit, Compute, Work
from ovgenai.runtime.tasks.generation.model import GenerationModel
from ovgenai.runtime.text.checks import check_length, check_texts

INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"
_OPENING = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
)
_CLOSING = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
_USUAL_LENGTH = 8192
"""These four are the makers'. The checkpoint has none of them."""


def can_judge(package: Package) -> bool:
    """Nothing in its files tells the reranker from any other Qwen3."""
    return package.task == GENERATION and package.manifest.get("family", str) == "qwen3"


class Judge:
    """The prefix cache holds the instruction and the query, so that each document costs only its own tokens."""

    def __init__(self, package: Package, options: LoadOptions, max_length: int | None, instruction: str | None) -> None:
        self._model = GenerationModel(package, options)
        self.compiler, self.tokenizer = self._model.compiler, self._model.tokenizer.text
        [self._instruction] = check_texts([INSTRUCTION if instruction is None else instruction], "instruction")
        self._frame = [self.tokenizer.encode(text, add_special_tokens=False) for text in (_OPENING, _CLOSING)]
        framing = sum(map(len, self._frame))
        check_length(max_length, self._model.max_prompt, least=framing + 8)
        self.max_length = max_length or min(_USUAL_LENGTH, self._model.max_prompt)
        self._room = self.max_length - framing
        self._answers = [self.tokenizer.token_id(word) for word in ("no", "yes")]
        if None in self._answers:
            raise ModelError(f"{self.tokenizer.path} has no tokens for yes and no, so this model is no reranker.")

    def logits(
        self, query: str, texts: Any, most_rows: int | None = None, cancel: threading.Event | None = None
    ) -> tuple[np.ndarray, list[bool]]:
        """Each text's logit, and whether the text was cut."""
        [query], texts = check_texts([query], "query"), check_texts(texts)
        cut: list[bool] = []

        def judging(text: str) -> Work[float]:
            asked = f"<Instruct>: {self._instruction}\n<Query>: {query}\n<Document>: {text}"
            [ids] = self.tokenizer.encode_plain([asked], self._room)
            cut.append(len(ids) > self._room)
            return self._logit([self._frame[0], ids[: self._room], self._frame[1]])

        logits = np.array([*self._model.scheduler.map(map(judging, texts), cancel)], np.float64)
        if count := sum(cut):
            message = f"{count} of {len(texts)} texts were cut to the model's {self.max_length} tokens."
            warnings.warn(message, stacklevel=3)
        return logits, cut

    def _logit(self, parts: Sequence[np.ndarray]) -> Work[float]:
        engine = self._model.engine
        ids = np.concatenate(parts)
        self._model.check_prompt(ids, len(ids))
        prompt = Prompt([TextChunk(ids)])
        yield Admit(prompt)
        sequence = engine.open(prompt, self._model.adapters.select(None))
        try:
            yield Compute([sequence])
            no, yes = sequence.logits[self._answers]  # type: ignore[index]
            return float(yes - no)
        finally:
            engine.release(sequence)
