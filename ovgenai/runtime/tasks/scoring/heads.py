"""CLM and KEV: a backbone with small heads, which ranks candidates or answers questions about a state.

CLM encodes states and options apart, so each text's vector can be kept. KEV runs the state once, and each question
goes on from it as `Q instructions (OPEN option CLOSE)... DECIDE`.
"""

import re
import threading
from collections.abc import Sequence
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3

from ovgenai.errors import ModelError
from ovgenai.families.scoring.heads import HIDDEN
from ovgenai.json_input import Json
from ovgenai.package import manifest
from ovgenai.package.manifest import Package
from ovgenai.runtime.byte_cache import ByteCache
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import BACKBONE, HEADS
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.tasks.scoring.encoder import (
    IDLE_SECONDS,
    Encoder,
    EncoderInput,
    GuardedEncoder,
    Prefix,
    States,
    finite,
)
from ovgenai.runtime.tasks.scoring.questions import (
    CHOICE,
    NOUL,
    SCORE,
    Question,
    ScoringRequest,
    probabilities,
    response,
)
from ovgenai.runtime.tasks.scoring.sidecar import read_sidecar, write_sidecar
from ovgenai.runtime.text.text_tokenizer import TextTokenizer


def clm_text(value: Any, depth: int = 0) -> str:
    pad = "  " * depth
    if isinstance(value, dict):
        return ("\n" if depth else "\n\n").join(_clm_entry(f"{pad}{key}:", item, depth) for key, item in value.items())
    if isinstance(value, list):
        return "\n".join(_clm_entry(f"{pad}-", item, depth) for item in value)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _clm_entry(label: str, value: Any, depth: int) -> str:
    is_nested = isinstance(value, dict | list) and value
    return f"{label}\n{clm_text(value, depth + 1)}" if is_nested else f"{label} {clm_text(value)}"


def kev_text(value: Any, depth: int = 0) -> str:
    pad = "  " * depth
    if isinstance(value, dict):
        return "\n".join(
            f"{pad}{key}:\n{kev_text(item, depth + 1)}"
            if isinstance(item, dict | list)
            else f"{pad}{key}: {kev_text(item)}"
            for key, item in value.items()
        )
    if isinstance(value, list):
        items = (item if isinstance(item, str) else kev_text(item, depth + 1).lstrip() for item in value)
        return "\n".join(f"{pad}- {item}" for item in items)
    return "" if value is None else str(value)


ASKING = 0
OPTION = 1


class HeadedModel:
    def __init__(self, package: Package, options: LoadOptions, idle_seconds: float = IDLE_SECONDS) -> None:
        self.encoder = GuardedEncoder(package, options, BACKBONE, idle_seconds, [HEADS])
        self.tokenizer = TextTokenizer(package.folder / "tokenizer.json")
        self.context = package.decoder.context_length
        compiler = self.encoder.compiler
        graph = package.read_graph(compiler.core, manifest.HEADS)
        self._heads = InferRequestPool(compiler.compile(graph, HEADS), HEADS)
        self.width = self._heads.compiled.output(0).get_partial_shape()[2].get_length()

    def project(self, hidden: Sequence[np.ndarray]) -> np.ndarray:
        """The heads' projections, `[2, rows, width]`: as `ASKING`, and as an `OPTION`."""
        return finite(self._heads.run({HIDDEN: np.vstack(hidden)}), HEADS)


def smoke_run(package: Package) -> None:
    model = HeadedModel(package, LoadOptions(precision="f32"))
    model.project(
        model.encoder.run(lambda encoder: encoder.encode([EncoderInput(np.arange(3), lambda states: states[-1])]))
    )


TRAINED_TOKENS = 2048
"""A longer text keeps its end, where the question is."""
_TEXTS_AT_ONCE = 1024
_VERDICTS = {"false": "No. This is false: ", "true": "Yes. This is true: "}


def state_text(state: Any, instructions: Any) -> str:
    return "\n\n".join(filter(None, (clm_text(part).strip() for part in (state, instructions))))


def clm_option_texts(question: Question) -> list[str]:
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
        self.model = model
        self.cache = cache
        self._most_tokens = min(TRAINED_TOKENS, model.context)

    def respond(self, request: ScoringRequest, cancel: threading.Event | None = None) -> dict[str, Any]:
        questions = request.questions.values()
        states = [(ASKING, state_text(request.state, question.instructions)) for question in questions]
        texts = [*states, *((OPTION, text) for each in questions for text in clm_option_texts(each))]
        vectors = iter(self.vectors(texts, cancel))
        asking = list(islice(vectors, len(states)))
        shares = [
            probabilities(np.array(list(islice(vectors, len(question.options)))) @ state, request.temperature)
            for question, state in zip(questions, asking, strict=True)
        ]
        cut = {"truncated": True} if any(self._is_too_long(text) for _, text in texts) else {}
        return response(request, shares, clm_text, "clm") | cut

    def save_options(self, path: Path, request: ScoringRequest) -> None:
        """Write the vectors of the request's options to a sidecar."""
        texts = [text for question in request.questions.values() for text in clm_option_texts(question)]
        vectors = dict(zip(texts, self.vectors([(OPTION, text) for text in texts]), strict=True))
        write_sidecar(path, self.model.encoder.fingerprint, self.model.width, vectors)

    def load_options(self, path: Path) -> None:
        self.cache.pin({})  # a refused file leaves nothing pinned
        vectors = read_sidecar(path, self.model.encoder.fingerprint, self.model.width)
        self.cache.pin({cache_key(OPTION, text): vector for text, vector in vectors.items()})

    def _is_too_long(self, text: str) -> bool:
        """A token has at least a byte, so short texts need no counting."""
        most = self._most_tokens
        return len(text.encode()) >= most and len(self.model.tokenizer.encode_plain([text], most)[0]) > most

    def vectors(self, texts: Sequence[tuple[int, str]], cancel: threading.Event | None = None) -> list[np.ndarray]:
        """The vector of each text on its side. A text that repeats is encoded once."""
        known = {pair: self.cache.get(cache_key(*pair)) for pair in dict.fromkeys(texts)}
        found = {pair: vector for pair, vector in known.items() if vector is not None}
        missing = [pair for pair in known if pair not in found]
        for start in range(0, len(missing), _TEXTS_AT_ONCE):
            found |= self._encode(missing[start : start + _TEXTS_AT_ONCE], cancel)
        return [found[pair] for pair in texts]

    def _encode(
        self, texts: list[tuple[int, str]], cancel: threading.Event | None
    ) -> dict[tuple[int, str], np.ndarray]:
        model = self.model
        vectors = {}
        most = self._most_tokens
        ids = model.tokenizer.encode_plain([text or " " for _, text in texts], most, last=True)
        rows = [EncoderInput(each[-most:], lambda states: states[-1]) for each in ids]
        projections = model.encoder.run(lambda encoder: model.project(encoder.encode(rows, cancel=cancel)))
        for index, (pair, row) in enumerate(zip(texts, rows, strict=True)):
            vectors[pair] = projections[pair[0], index].copy()
            self.cache.put(cache_key(*pair), vectors[pair], cost=len(row.ids))
        return vectors


MAX_OPTIONS = 255
MAX_ROW = 8192
_DELIMITERS = ("fim_prefix", "fim_middle", "box_start", "box_end", "fim_suffix")


def kev_option_texts(question: Question) -> list[str]:
    if len(question.options) > MAX_OPTIONS:
        raise question.source.error(f"has {len(question.options)} entries; the limit is {MAX_OPTIONS}")
    if question.kind == SCORE:
        return [kev_text(level) for level in question.options.values()]
    names = ("no", "yes") if question.kind == NOUL else question.options
    pairs = zip(names, question.options.values(), strict=True)
    return [name if value in (None, "") else f"{name}: {kev_text(value)}" for name, value in pairs]


def escaped(text: str) -> str:
    """Escapes delimiters as in training. Some are not special tokens, so the tokenizer would match typed ones."""
    return re.sub(r"<\|(\w+)\|>", r"<¦\1¦>", text, flags=re.ASCII)


class Kev:
    def __init__(self, model: HeadedModel, cache: ByteCache[States]) -> None:
        self.model = model
        self.cache = cache
        ids = [model.tokenizer.token_id(f"<|{name}|>") for name in _DELIMITERS]
        if None in ids:
            raise ModelError(
                f"{model.tokenizer.path} has no <|{_DELIMITERS[ids.index(None)]}|>, which KEV needs. Use its own base."
            )
        self._state, self._ask, self._open, self._close, self._decide = (np.array([index], np.int64) for index in ids)

    def respond(self, request: ScoringRequest, cancel: threading.Event | None = None) -> dict[str, Any]:
        shares = [probabilities(logits) for logits in self.logits(request, cancel)]
        return response(request, shares, kev_text, "kev")

    def logits(self, request: ScoringRequest, cancel: threading.Event | None = None) -> list[np.ndarray]:
        questions = request.questions.values()
        asked = [text for each in questions for text in (kev_text(each.instructions), *kev_option_texts(each))]
        texts = [escaped(text) for text in (kev_text(request.state), *asked)]
        most = min(MAX_ROW, self.model.context)
        pieces = iter(self.model.tokenizer.encode_plain(texts, most))
        state = np.concatenate([self._state, next(pieces)])
        rows = [self._branch(next(pieces), list(islice(pieces, len(each.options)))) for each in questions]
        for name, row in zip(request.questions, rows, strict=True):
            length = len(state) + len(row.ids)
            if length > most:
                subject = "its candidates" if request.is_ranking else f"the question {name!r}"
                raise Json(None, "$.state").error(
                    f"and {subject} take at least {length} tokens; the limit is {most}. Shorten them"
                )
        return self.model.encoder.run(lambda encoder: self._score(encoder, state, rows, cancel))

    def _branch(self, instructions: np.ndarray, options: list[np.ndarray]) -> EncoderInput:
        enclosed = [np.concatenate([self._open, each, self._close]) for each in options]
        parts = [np.concatenate([self._ask, instructions]), *enclosed, self._decide]
        return EncoderInput(np.concatenate(parts), itemgetter(np.cumsum([len(part) for part in parts])[1:] - 1))

    def _score(
        self, encoder: Encoder, state: np.ndarray, rows: list[EncoderInput], cancel: threading.Event | None
    ) -> list[np.ndarray]:
        key = blake3(encoder.precision.encode() + state.tobytes()).digest()
        states = self.cache.get(key)
        if states is None:
            states = encoder.prefix(state).states
            self.cache.put(key, states, cost=len(state))
        encoded = encoder.encode(rows, Prefix(len(state), states), cancel=cancel)
        projections = (self.model.project([hidden]) for hidden in encoded)
        return [each[OPTION, :-1] @ each[ASKING, -1] for each in projections]
