"""What each kind of package is run with."""

from collections.abc import Callable
from dataclasses import dataclass

from ovgenai.package.manifest import (
    DECISION,
    EMBEDDING,
    GENERATION,
    RANKING,
    RERANKING,
    SPEECH,
    TRANSCRIPTION,
    TRANSLATION,
    Package,
)
from ovgenai.runtime.tasks.generation import smoke
from ovgenai.runtime.tasks.scoring import headed, texts
from ovgenai.runtime.tasks.transcription import model as whisper
from ovgenai.runtime.tasks.translation import model as translation
from ovgenai.runtime.tasks.tts import smoke as speech


@dataclass(frozen=True)
class Task:
    pipeline: str
    command: str
    smoke_run: Callable[[Package], None]
    """A short run of every graph, which a package must pass before it is put in place."""
    takes_adapters: bool = False
    served: bool = True
    """Whether the server has a route for it."""


TASKS = {
    GENERATION: Task("VLMPipeline, LLMPipeline", "run", smoke.smoke_run, takes_adapters=True),
    TRANSCRIPTION: Task("WhisperPipeline", "transcribe", whisper.smoke_run),
    TRANSLATION: Task("TranslationPipeline", "translate", translation.smoke_run, served=False),
    SPEECH: Task("Text2SpeechPipeline", "speak", speech.smoke_run),
    EMBEDDING: Task("TextEmbeddingPipeline", "rank", texts.smoke_run),
    RERANKING: Task("TextRerankPipeline", "rank", texts.smoke_run),
    RANKING: Task("RankingSession", "rank", headed.smoke_run),
    DECISION: Task("DecisionSession", "decide", headed.smoke_run),
}


def smoke_run(package: Package) -> None:
    TASKS[package.task].smoke_run(package)
