"""Opens a model with the pipeline that its task calls for."""

from collections.abc import Sequence
from typing import Any

from ovgenai.package import manifest
from ovgenai.pipelines.exporting import EXPORT_OPTIONS, Model, open_package
from ovgenai.pipelines.retrieval import TextEmbeddingPipeline, TextRerankPipeline
from ovgenai.pipelines.sessions import DecisionSession, RankingSession
from ovgenai.pipelines.tts import Text2SpeechPipeline
from ovgenai.pipelines.vlm import VLMPipeline
from ovgenai.pipelines.whisper import WhisperPipeline

_PIPELINES: dict[str, Any] = {
    manifest.GENERATION: VLMPipeline,
    manifest.TRANSCRIPTION: WhisperPipeline,
    manifest.SPEECH: Text2SpeechPipeline,
    manifest.EMBEDDING: TextEmbeddingPipeline,
    manifest.RERANKING: TextRerankPipeline,
    manifest.RANKING: RankingSession,
    manifest.DECISION: DecisionSession,
}


def package_for(model: Model, options: dict[str, Any]) -> manifest.Package:
    """`options` are a pipeline's keywords."""
    exporting = {name: options[name] for name in EXPORT_OPTIONS if name in options}
    return open_package(
        model, exporting, precision=options.get("precision", "auto"), progress=options.get("progress", True)
    )


def pipeline_for(model: Model, device: str, tasks: Sequence[str], **options: Any) -> Any:
    """For a model whose task is not among `tasks`, the first one's pipeline says what to use."""
    package = package_for(model, options)
    return _PIPELINES[package.task if package.task in tasks else tasks[0]](package, device, **options)
