"""Ranking and decisions: a JSON request in, a JSON response out."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ovgenai.errors import check_count
from ovgenai.json_input import Json
from ovgenai.package.manifest import DECISION, RANKING, Package
from ovgenai.pipelines.closing import Closable
from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.loading import keywords, open_model
from ovgenai.runtime.byte_cache import ByteCache
from ovgenai.runtime.tasks.scoring.encoder import IDLE_SECONDS
from ovgenai.runtime.tasks.scoring.heads import OPTION, Clm, HeadedModel, Kev, cache_key, clm_option_texts
from ovgenai.runtime.tasks.scoring.questions import ScoringRequest, read_request
from ovgenai.runtime.tasks.scoring.sidecar import read_sidecar, write_sidecar


class _Session(Closable, ABC):
    """Safe to call from many threads."""

    _task: str

    def __init__(self, model: Model | Package, options: dict[str, Any], entries: int, size: int) -> None:
        entries, size = options.pop("cache_entries", entries), options.pop("cache_bytes", size)
        check_count("cache_entries", entries, least=0)
        check_count("cache_bytes", size, least=0)
        idle = options.pop("fallback_idle_seconds", IDLE_SECONDS)
        self._package, load = open_model(model, self._task, options)
        self._model = HeadedModel(self._package, load, idle)
        self._cache = ByteCache[Any](size, entries)

    @property
    def fingerprint(self) -> str:
        """Of every file of the package."""
        return self._model.encoder.fingerprint

    def run(self, request: Mapping[str, Any]) -> dict[str, Any]:
        return self._respond(read_request(Json.of(request)))

    def run_json(self, request: str | bytes) -> str:
        return json.dumps(self._respond(read_request(Json.parse(request))), ensure_ascii=False)

    def cache_stats(self) -> dict[str, int]:
        return self._cache.statistics()

    def clear_cache(self) -> None:
        """Pinned vectors stay."""
        self._cache.clear()

    def get_profile(self) -> list[dict[str, Any]]:
        return self._model.encoder.compiler.profile()

    @abstractmethod
    def _respond(self, request: ScoringRequest) -> dict[str, Any]: ...


class RankingSession(_Session):
    """`RankingSession(model, device)`, for CLM. `options` is a file that `save_options` wrote."""

    _task = RANKING

    def __init__(self, models_path: Model | Package, *arguments: Any, **options: Any) -> None:
        options = keywords(arguments, options)
        sidecar = options.pop("options", None)
        super().__init__(models_path, options, 16384, 64 << 20)
        self._clm = Clm(self._model, self._cache)
        if sidecar is not None:
            self.load_options(sidecar)

    def save_options(self, path: str | os.PathLike[str], candidates: Mapping[str, Any] | Sequence[str]) -> None:
        """Compute the vectors of `candidates`, given as in a request, and write them to a file for this model."""
        self._save_options(Path(path), read_request(Json.of({"candidates": candidates})))

    def load_options(self, path: str | os.PathLike[str]) -> None:
        """Pin the file's vectors in place of any earlier ones. If it is refused, none are left."""
        self._cache.pin({})
        vectors = read_sidecar(Path(path), self.fingerprint, self._model.width)
        self._cache.pin({cache_key(OPTION, text): vector for text, vector in vectors.items()})

    def _save_options(self, path: Path, request: ScoringRequest) -> None:
        texts = [text for question in request.questions.values() for text in clm_option_texts(question)]
        vectors = dict(zip(texts, self._clm.vectors([(OPTION, text) for text in texts]), strict=True))
        write_sidecar(path, self.fingerprint, self._model.width, vectors)

    def _respond(self, request: ScoringRequest) -> dict[str, Any]:
        return self._clm.respond(request)


class DecisionSession(_Session):
    """`DecisionSession(model, device)`, for KEV."""

    _task = DECISION

    def __init__(self, models_path: Model | Package, *arguments: Any, **options: Any) -> None:
        super().__init__(models_path, keywords(arguments, options), 32, 512 << 20)
        self._kev = Kev(self._model, self._cache)

    def _respond(self, request: ScoringRequest) -> dict[str, Any]:
        return self._kev.respond(request)
