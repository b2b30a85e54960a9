"""Ranking and decisions: a JSON request in, a JSON response out."""

import json
import os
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
from ovgenai.runtime.tasks.scoring.heads import Clm, HeadedModel, Kev
from ovgenai.runtime.tasks.scoring.questions import read_request


class _Session(Closable):
    """Safe to call from many threads."""

    _task: str
    _scorer: Clm | Kev

    def __init__(self, model: Model | Package, options: dict[str, Any], entries: int, size: int) -> None:
        entries = options.pop("cache_entries", entries)
        size = options.pop("cache_bytes", size)
        check_count("cache_entries", entries, least=0)
        check_count("cache_bytes", size, least=0)
        idle = options.pop("fallback_idle_seconds", IDLE_SECONDS)
        self._package, load = open_model(model, self._task, options)
        self._model = HeadedModel(self._package, load, idle)
        self._cache = ByteCache[Any](size, entries)

    @property
    def fingerprint(self) -> str:
        """A hash of every file of the package."""
        return self._model.encoder.fingerprint

    def run(self, request: Mapping[str, Any]) -> dict[str, Any]:
        return self._scorer.respond(read_request(Json.of(request)))

    def run_json(self, request: str | bytes) -> str:
        return json.dumps(self._scorer.respond(read_request(Json.parse(request))), ensure_ascii=False)

    def cache_stats(self) -> dict[str, int]:
        return self._cache.statistics()

    def clear_cache(self) -> None:
        """Empty the cache, but for the vectors that `load_options` pinned."""
        self._cache.clear()

    def get_profile(self) -> list[dict[str, Any]]:
        return self._model.encoder.compiler.profile()


class RankingSession(_Session):
    """`RankingSession(model, device)`, for CLM. `options` is a file that `save_options` wrote."""

    _task = RANKING
    _scorer: Clm

    def __init__(self, models_path: Model | Package, *arguments: Any, **options: Any) -> None:
        options = keywords(arguments, options)
        sidecar = options.pop("options", None)
        super().__init__(models_path, options, 16384, 64 << 20)
        self._scorer = Clm(self._model, self._cache)
        if sidecar is not None:
            self.load_options(sidecar)

    def save_options(self, path: str | os.PathLike[str], candidates: Mapping[str, Any] | Sequence[str]) -> None:
        """Compute the vectors of `candidates`, given as in a request, and write them to a file for this model."""
        self._scorer.save_options(Path(path), read_request(Json.of({"candidates": candidates})))

    def load_options(self, path: str | os.PathLike[str]) -> None:
        """Pin the file's vectors in place of any earlier ones. If it is refused, none are left."""
        self._scorer.load_options(Path(path))


class DecisionSession(_Session):
    """`DecisionSession(model, device)`, for KEV."""

    _task = DECISION

    def __init__(self, models_path: Model | Package, *arguments: Any, **options: Any) -> None:
        super().__init__(models_path, keywords(arguments, options), 32, 512 << 20)
        self._scorer = Kev(self._model, self._cache)
