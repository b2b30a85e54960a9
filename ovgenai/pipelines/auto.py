"""Opens a model with the pipeline that its task calls for."""

from collections.abc import Sequence
from typing import Any

from ovgenai.pipelines.exporting import Model
from ovgenai.pipelines.loading import package_for
from ovgenai.pipelines.retrieval import TextEmbeddingPipeline, TextRerankPipeline
from ovgenai.pipelines.sessions import DecisionSession, RankingSession
from ovgenai.pipelines.tasks import tasks_of
from ovgenai.pipelines.translation import TranslationPipeline
from ovgenai.pipelines.tts import Text2SpeechPipeline
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.pipelines.whisper import WhisperPipeline

_CLASSES: tuple[Any, ...] = (
    *(VLMPipeline, WhisperPipeline, TranslationPipeline, Text2SpeechPipeline),
    *(TextEmbeddingPipeline, TextRerankPipeline, RankingSession, DecisionSession),
)
PIPELINES = {pipeline._task: pipeline for pipeline in _CLASSES}


def pipeline_for(model: Model, device: str, tasks: Sequence[str], **options: Any) -> Any:
    """Opens a model with its task's pipeline.

    For a model whose task is not among `tasks`, the first one's pipeline says what to use.
    """
    package = package_for(model, options)
    return PIPELINES[next((task for task in tasks_of(package) if task in tasks), tasks[0])](package, device, **options)
