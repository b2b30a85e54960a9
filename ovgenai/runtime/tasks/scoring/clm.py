"""CLM: states and options are encoded apart, so each text's vector can be kept."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from blake3 import blake3

from ovgenai.runtime.byte_cache import ByteCache
from ovgenai.runtime.tasks.scoring.answers import probabilities, response
from ovgenai.runtime.tasks.scoring.encoder import Row
from ovgenai.runtime.tasks.scoring.headed import ASKING, OPTION, HeadedModel
from ovgenai.runtime.tasks.scoring.rendering import clm_text
from ovgenai.runtime.tasks.scoring.requests import CHOICE, SCORE, Question, Request

TRAINED_TOKENS = 2048
"""A longer text keeps its end, where the question is."""
_TEXTS_AT_ONCE = 1024
_VERDICTS = {"false": "No. This is false: ", "true": "Yes. This is true: "}


def state_text(state: Any, instructions: Any) -> str:
    return "\n\n".join(filter(None, (clm_text(part).strip() for part in (state, instructions))))


def option_texts(question: Question) -> list[str]:
    if question.kind == SCORE:
        if len(question.options) < 2:
            raise question.source.error("has one level; give at least two")
        return [clm_text(level) for level in question.options.values()]
    given = {key: None if value in (None, "") else clm_text(value) for key, value in question.options.items()}
    if question.kind == CHOICE:
        return [key if text is None else text for key, text in given.items()]
    asked = clm_text(question.instructions).strip()
    return [
        f"{key}: {(_VERDICTS[key] + asked if asked else key) if text is None else text}" for key, text in given.items()
    ]


def cache_key(side: int, text: str) -> bytes:
    return blake3(bytes([side]) + text.encode()).digest()


class Clm:
    def __init__(self, model: HeadedModel, cache: ByteCache[np.ndarray]) -> None:
        self.model, self.cache = model, cache
        self._most_tokens = min(TRAINED_TOKENS, model.context)

    def respond(self, request: Request) -> dict[str, Any]:
        questions = request.questions.values()
        states = [(ASKING, state_text(request.state, question.instructions)) for question in questions]
        texts = [*states, *((OPTION, text) for each in questions for text in option_texts(each))]
        vectors = iter(self.vectors(texts))
        asking = list(islice(vectors, len(states)))
        shares = [
            probabilities(np.array(list(islice(vectors, len(question.options)))) @ state, request.temperature)
            for question, state in zip(questions, asking, strict=True)
        ]
        cut = {"truncated": True} if any(self._is_too_long(text) for _, text in texts) else {}
        return response(request, shares, clm_text, "clm") | cut

    def _is_too_long(self, text: str) -> bool:
        """A token has at least a byte, so short texts need no counting."""
        most = self._most_tokens
        return len(text.encode()) >= most and len(self.model.tokenizer.encode_plain([text], most)[0]) > most

    def vectors(self, texts: Sequence[tuple[int, str]]) -> list[np.ndarray]:
        """Of each text on its side. A text that repeats is encoded once."""
        known = {pair: self.cache.get(cache_key(*pair)) for pair in dict.fromkeys(texts)}
        found = {pair: vector for pair, vector in known.items() if vector is not None}
        missing = [pair for pair in known if pair not in found]
        for start in range(0, len(missing), _TEXTS_AT_ONCE):
            found |= self._encode(missing[start : start + _TEXTS_AT_ONCE])
        return [found[pair] for pair in texts]

    def _encode(self, texts: list[tuple[int, str]]) -> dict[tuple[int, str], np.ndarray]:
        model, vectors = self.model, {}
        most = self._most_tokens
        ids = model.tokenizer.encode_plain([text or " " for _, text in texts], most, last=True)
        rows = [Row(each[-most:], lambda states: states[-1]) for each in ids]
        projections = model.encoder.run(lambda encoder: model.project(encoder.encode(rows)))
        for index, (pair, row) in enumerate(zip(texts, rows, strict=True)):
            vectors[pair] = projections[pair[0], index].copy()
            self.cache.put(cache_key(*pair), vectors[pair], cost=len(row.ids))
        return vectors
