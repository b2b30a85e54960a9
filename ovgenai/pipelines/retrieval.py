"""Embeddings and reranking. Names are openvino.genai's."""

import enum
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np

from ovgenai.errors import InputError, check_choice, check_count
from ovgenai.families.scoring.pooling import MODES
from ovgenai.package.manifest import EMBEDDING, RERANKING, Package
from ovgenai.pipelines.closing import Closable
from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.loading import keywords, open_model
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.tasks.generation.judge import Judge, can_judge
from ovgenai.runtime.tasks.scoring.encoder import IDLE_SECONDS
from ovgenai.runtime.tasks.scoring.texts import Encoded, TextModel


@dataclass(kw_only=True)
class _Config:
    max_length: int | None = None
    """Longer texts are cut, with a warning. By default it is the checkpoint's."""
    batch_size: int | None = None
    pad_to_max_length: bool | None = None
    """This and the next change no result, and are ignored."""
    padding_side: str | None = None


Config = TypeVar("Config", bound=_Config)


class _TextPipeline(Closable):
    _task: str
    _model: TextModel | Judge

    def _open(
        self, model: Model | Package, default: Config, arguments: Sequence[Any], options: dict[str, Any]
    ) -> tuple[Config, Package, LoadOptions, float]:
        """The config may come after the device, as the keyword `config`, or field by field."""
        given = [each for each in (*arguments, options.get("config")) if isinstance(each, type(default))]
        options = {name: value for name, value in options.items() if not isinstance(value, type(default))}
        options = keywords([each for each in arguments if not isinstance(each, type(default))], options)
        own = {field.name: options.pop(field.name) for field in fields(default) if field.name in options}
        config, idle = replace((given or [default])[0], **own), options.pop("fallback_idle_seconds", IDLE_SECONDS)
        if config.batch_size is not None:
            check_count("batch_size", config.batch_size)
        self._started: Future | None = None
        self._package, load = open_model(model, self._task, options)
        return config, self._package, load, idle

    def get_profile(self) -> list[dict[str, Any]]:
        return self._model.compiler.profile()

    def _start(self, work: Callable[..., Any], *arguments: Any) -> None:
        self._started = (thread := ThreadPoolExecutor(1)).submit(work, *arguments)
        thread.shutdown(wait=False)

    def _wait(self) -> Any:
        started, self._started = self._started, None
        if started is None:
            raise InputError("There is nothing to wait for. Call the matching start method first.")
        return started.result()


class TextRerankPipeline(_TextPipeline):
    """`TextRerankPipeline(model, device, config)`, for a cross-encoder or Qwen3-Reranker.

    `rerank` is safe to call from many threads.
    """

    _task = RERANKING

    @dataclass(kw_only=True)
    class Config(_Config):
        top_n: int | None = 3
        """None is all."""
        instruction: str | None = None
        """For Qwen3-Reranker: what makes a document relevant. By default, that it answers a web search."""

    def __init__(self, models_path: Model | Package, *arguments: Any, **options: Any) -> None:
        config, package, load, idle = self._open(models_path, self.Config(), arguments, options)
        check_count("top_n", 1 if config.top_n is None else config.top_n)
        self._config = config
        if can_judge(package):
            self._model = Judge(package, load, config.max_length, config.instruction)
        elif config.instruction is None:
            self._model = TextModel(package, load, config.max_length, idle)
        else:
            raise InputError("instruction is for Qwen3-Reranker, and this model takes none. Leave it out.")

    def rerank(self, query: str, texts: Sequence[str]) -> list[tuple[int, float]]:
        """The places of the best `top_n` texts with their scores from 0 to 1, the best first."""
        logits, _ = self._logits(query, texts)
        best = np.argsort(-logits, kind="stable")[: self._config.top_n]
        return list(zip(best.tolist(), sigmoid(logits[best]).tolist(), strict=True))

    def start_rerank_async(self, query: str, texts: Sequence[str]) -> None:
        self._start(self.rerank, query, texts)

    wait_rerank = _TextPipeline._wait

    def _logits(self, query: str, texts: Sequence[str]) -> tuple[np.ndarray, list[bool]]:
        if query is None:
            raise InputError("query is None; use a string.")
        return self._model.logits(query, texts, self._config.batch_size)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


class _PoolingType(enum.Enum):
    CLS = "cls_token"
    MEAN = "mean_tokens"
    LAST_TOKEN = "lasttoken"


class TextEmbeddingPipeline(_TextPipeline):
    """`TextEmbeddingPipeline(model, device, config)`. The `embed` methods are safe to call from many threads."""

    _task = EMBEDDING
    _model: TextModel

    PoolingType = _PoolingType

    @dataclass(kw_only=True)
    class Config(_Config):
        """What is left as None comes from the checkpoint's sentence-transformers files."""

        pooling_type: _PoolingType | None = None
        normalize: bool | None = None
        query_instruction: str | None = None
        embed_instruction: str | None = None

    def __init__(self, models_path: Model | Package, *arguments: Any, **options: Any) -> None:
        config, package, load, idle = self._open(models_path, self.Config(), arguments, options)
        self._config, self._model = config, TextModel(package, load, config.max_length, idle)
        check_choice("pooling_type", config.pooling_type, (None, *_PoolingType))
        check_choice("normalize", config.normalize, (None, True, False))

    def embed(self, texts: Sequence[str], prompt: str = "") -> list[list[float]]:
        """`prompt` goes in front of each text."""
        return [vector.tolist() for vector in self._embed(texts, prompt).values]

    def _embed(self, texts: Sequence[str], prompt: str) -> Encoded:
        config, pooling = self._config, self._model.pooling
        modes = (config.pooling_type.value,) if config.pooling_type else pooling.modes
        if not isinstance(prompt, str):
            raise InputError(f"The prompt or instruction is a {type(prompt).__name__}; use a string.")

        def pooled(rows: np.ndarray) -> np.ndarray:
            return np.concatenate([MODES[mode](rows) for mode in modes])

        encoded = self._model.encode(texts, pooled, prompt=prompt, most_rows=config.batch_size)
        if pooling.normalises if config.normalize is None else config.normalize:
            return encoded._replace(values=[vector / max(np.linalg.norm(vector), 1e-12) for vector in encoded.values])
        return encoded

    def _prompt(self, name: str) -> str:
        """The checkpoint's prompt of that name. Those for "query" and "document" always exist, and may be empty."""
        config, pooling = self._config, self._model.pooling
        prompts = {
            **pooling.prompts,
            "query": pooling.query_prompt if config.query_instruction is None else config.query_instruction,
            "document": pooling.document_prompt if config.embed_instruction is None else config.embed_instruction,
        }
        check_choice("prompt_name", name, prompts)
        return prompts[name]

    def embed_documents(self, texts: Sequence[str]) -> list[list[float]]:
        return self.embed(texts, self._prompt("document"))

    def embed_query(self, text: str) -> list[float]:
        return self.embed([text], self._prompt("query"))[0]

    def start_embed_documents_async(self, texts: Sequence[str]) -> None:
        self._start(self.embed_documents, texts)

    def start_embed_query_async(self, text: str) -> None:
        self._start(self.embed_query, text)

    wait_embed_documents = wait_embed_query = _TextPipeline._wait
