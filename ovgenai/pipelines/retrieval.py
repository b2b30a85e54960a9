"""Embeddings and reranking. Names are openvino.genai's."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np

from ovgenai.errors import InputError, check_choice, check_count
from ovgenai.media.images import ImageSource
from ovgenai.package.manifest import EMBEDDING, RERANKING, Package
from ovgenai.pipelines.closing import Closable
from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.loading import keywords, open_model
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.tasks.generation.judge import Judge, can_judge
from ovgenai.runtime.tasks.scoring.encoder import IDLE_SECONDS
from ovgenai.runtime.tasks.scoring.pictures import one_picture
from ovgenai.runtime.tasks.scoring.retrieval import Embedder, PairModel, Reranker, sigmoid
from ovgenai.runtime.tasks.scoring.texts import TextModel


@dataclass(kw_only=True)
class _Config:
    max_length: int | None = None
    """Longer texts are cut, with a warning. By default it is the checkpoint's."""
    batch_size: int | None = None


Config = TypeVar("Config", bound=_Config)


class _TextPipeline(Closable):
    _task: str
    _model: PairModel

    def _open(
        self, model: Model | Package, default: Config, arguments: Sequence[Any], options: dict[str, Any]
    ) -> tuple[Config, LoadOptions, float]:
        """Open the package. The config may come after the device, as the keyword `config`, or field by field."""
        kind = type(default)
        config = next((each for each in (*arguments, options.get("config")) if isinstance(each, kind)), default)
        options = {name: value for name, value in options.items() if not isinstance(value, kind)}
        options = keywords([each for each in arguments if not isinstance(each, kind)], options)
        changes = {field.name: options.pop(field.name) for field in fields(kind) if field.name in options}
        config = replace(config, **changes)
        if config.batch_size is not None:
            check_count("batch_size", config.batch_size)
        idle_seconds = options.pop("fallback_idle_seconds", IDLE_SECONDS)
        self._package, load = open_model(model, self._task, options)
        return config, load, idle_seconds

    def get_profile(self) -> list[dict[str, Any]]:
        return self._model.compiler.profile()


class TextRerankPipeline(_TextPipeline):
    """`TextRerankPipeline(model, device, config)`, for a cross-encoder or Qwen3-Reranker.

    `rerank` is safe to call from many threads.
    """

    _task = RERANKING

    @dataclass(kw_only=True)
    class Config(_Config):
        top_n: int | None = 3
        """How many texts `rerank` returns. None is all."""
        instruction: str | None = None
        """For Qwen3-Reranker: what makes a document relevant. By default, that it answers a web search."""

    def __init__(self, models_path: Model | Package, *arguments: Any, **options: Any) -> None:
        config, load, idle_seconds = self._open(models_path, self.Config(), arguments, options)
        if config.top_n is not None:
            check_count("top_n", config.top_n)
        if can_judge(self._package):
            self._model = Judge(self._package, load, config.max_length, config.instruction)
        elif config.instruction is None:
            self._model = TextModel(self._package, load, config.max_length, idle_seconds)
        else:
            raise InputError("instruction is for Qwen3-Reranker, and this model takes none. Leave it out.")
        self._scorer = Reranker(self._model, config.batch_size)
        self._top_n = config.top_n

    def rerank(self, query: str, texts: Sequence[str]) -> list[tuple[int, float]]:
        """The places of the best `top_n` texts with their scores from 0 to 1, the best first."""
        top_n = self._top_n  # the pipeline may be closed meanwhile
        logits, _ = self._scorer.logits(query, texts)
        best = np.argsort(-logits, kind="stable")[:top_n]
        return list(zip(best.tolist(), sigmoid(logits[best]).tolist(), strict=True))


class _PoolingType(enum.Enum):
    CLS = "cls_token"
    MEAN = "mean_tokens"
    LAST_TOKEN = "lasttoken"


class TextEmbeddingPipeline(_TextPipeline):
    """`TextEmbeddingPipeline(model, device, config)`. The `embed` methods are safe to call from many threads."""

    _task = EMBEDDING

    PoolingType = _PoolingType

    @dataclass(kw_only=True)
    class Config(_Config):
        """What is left as None comes from the checkpoint's sentence-transformers files."""

        pooling_type: _PoolingType | None = None
        normalize: bool | None = None
        query_instruction: str | None = None
        embed_instruction: str | None = None
        dimensions: int | None = None
        """Keeps the start of each vector, for a model that was trained for that."""

    def __init__(self, models_path: Model | Package, *arguments: Any, **options: Any) -> None:
        config, load, idle_seconds = self._open(models_path, self.Config(), arguments, options)
        check_choice("pooling_type", config.pooling_type, (None, *_PoolingType))
        check_choice("normalize", config.normalize, (None, True, False))
        if config.dimensions is not None:
            check_count("dimensions", config.dimensions)
        model = TextModel(self._package, load, config.max_length, idle_seconds)
        changes: dict[str, Any] = {
            "modes": (config.pooling_type.value,) if config.pooling_type else None,
            "normalises": config.normalize,
            "query_prompt": config.query_instruction,
            "document_prompt": config.embed_instruction,
        }
        pooling = replace(model.pooling, **{name: value for name, value in changes.items() if value is not None})
        self._model = model
        self._scorer = Embedder(model, pooling, config.batch_size, config.dimensions)

    def embed(self, texts: Sequence[str], prompt: str = "") -> list[list[float]]:
        """The vector of each text, with `prompt` in front of it."""
        return [vector.tolist() for vector in self._scorer.embed(texts, prompt).values]

    def embed_documents(self, texts: Sequence[str]) -> list[list[float]]:
        return self.embed(texts, self._scorer.prompt("document"))

    def embed_query(self, text: str) -> list[float]:
        return self.embed([text], self._scorer.prompt("query"))[0]

    def get_profile(self) -> list[dict[str, Any]]:
        assert isinstance(self._model, TextModel)
        return self._model.profile()

    def embed_images(self, images: ImageSource | Sequence[ImageSource]) -> list[list[float]]:
        """For CLIP and SigLIP: the vector of each picture, in the space of the texts' vectors."""
        sources = list(images) if isinstance(images, list | tuple) else [images]
        pictures = [one_picture(source, f"images[{index}]") for index, source in enumerate(sources)]
        return [vector.tolist() for vector in self._scorer.embed_pictures(pictures)]
