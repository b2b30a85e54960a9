"""KEV: the state runs once, and each question goes on from it as `Q instructions (OPEN option CLOSE)... DECIDE`."""

import re
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np
from blake3 import blake3

from ovgenai.errors import ModelError
from ovgenai.json_input import Json
from ovgenai.runtime.byte_cache import ByteCache
from ovgenai.runtime.tasks.scoring.answers import probabilities, response
from ovgenai.runtime.tasks.scoring.encoder import Encoder, Prefix, Row, States
from ovgenai.runtime.tasks.scoring.headed import ASKING, OPTION, HeadedModel
from ovgenai.runtime.tasks.scoring.rendering import kev_text
from ovgenai.runtime.tasks.scoring.requests import NOUL, SCORE, Question, Request

MAX_OPTIONS, MAX_ROW = 255, 8192
_DELIMITERS = ("fim_prefix", "fim_middle", "box_start", "box_end", "fim_suffix")


def option_texts(question: Question) -> list[str]:
    if len(question.options) > MAX_OPTIONS:
        raise question.source.error(f"has {len(question.options)} entries; the limit is {MAX_OPTIONS}")
    if question.kind == SCORE:
        return [kev_text(level) for level in question.options.values()]
    names = ("no", "yes") if question.kind == NOUL else question.options
    pairs = zip(names, question.options.values(), strict=True)
    return [name if value in (None, "") else f"{name}: {kev_text(value)}" for name, value in pairs]


def escaped(text: str) -> str:
    """As in training. Some delimiters are not special tokens, so the tokenizer would match typed ones."""
    return re.sub(r"<\|(\w+)\|>", r"<¦\1¦>", text, flags=re.ASCII)


class Kev:
    def __init__(self, model: HeadedModel, cache: ByteCache[States]) -> None:
        self.model, self.cache = model, cache
        ids = [model.tokenizer.token_id(f"<|{name}|>") for name in _DELIMITERS]
        if None in ids:
            raise ModelError(
                f"{model.tokenizer.path} has no <|{_DELIMITERS[ids.index(None)]}|>, which KEV needs. Use its own base."
            )
        self._state, self._ask, self._open, self._close, self._decide = (np.array([index], np.int64) for index in ids)

    def respond(self, request: Request) -> dict[str, Any]:
        return response(request, [probabilities(logits) for logits in self.logits(request)], kev_text, "kev")

    def logits(self, request: Request) -> list[np.ndarray]:
        questions = request.questions.values()
        asked = [text for each in questions for text in (kev_text(each.instructions), *option_texts(each))]
        texts, most = [escaped(text) for text in (kev_text(request.state), *asked)], min(MAX_ROW, self.model.context)
        pieces = iter(self.model.tokenizer.encode_plain(texts, most))
        state = np.concatenate([self._state, next(pieces)])
        rows = [self._branch(next(pieces), list(islice(pieces, len(each.options)))) for each in questions]
        for name, row in zip(request.questions, rows, strict=True):
            if (length := len(state) + len(row.ids)) > most:
                subject = "its candidates" if request.is_ranking else f"the question {name!r}"
                raise Json(None, "$.state").error(
                    f"and {subject} take at least {length} tokens; the limit is {most}. Shorten them"
                )
        return self.model.encoder.run(lambda encoder: self._score(encoder, state, rows))

    def _branch(self, instructions: np.ndarray, options: list[np.ndarray]) -> Row:
        enclosed = [np.concatenate([self._open, each, self._close]) for each in options]
        parts = [np.concatenate([self._ask, instructions]), *enclosed, self._decide]
        return Row(np.concatenate(parts), itemgetter(np.cumsum([len(part) for part in parts])[1:] - 1))

    def _score(self, encoder: Encoder, state: np.ndarray, rows: list[Row]) -> list[np.ndarray]:
        key = blake3(encoder.precision.encode() + state.tobytes()).digest()
        if (states := self.cache.get(key)) is None:
            self.cache.put(key, states := encoder.prefix(state).states, cost=len(state))
        projections = (self.model.project([hidden]) for hidden in encoder.encode(rows, Prefix(len(state), states)))
        return [each[OPTION, :-1] @ each[ASKING, -1] for each in projections]
