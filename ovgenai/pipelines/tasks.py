"""The table of tasks: the pipeline, command and smoke test of each kind of package."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath

from ovgenai.package import manifest
from ovgenai.runtime.engine.fused.handover import RunnerChoice
from ovgenai.runtime.tasks.generation import judge, smoke
from ovgenai.runtime.tasks.generation import model as generation
from ovgenai.runtime.tasks.scoring import heads, texts
from ovgenai.runtime.tasks.transcription import model as whisper
from ovgenai.runtime.tasks.translation import model as translation
from ovgenai.runtime.tasks.tts import model as speech
from ovgenai.runtime.tasks.tts import synthesis


@dataclass(frozen=True)
class Task:
    pipeline: str
    command: str
    smoke_run: Callable[[manifest.Package], None]
    """A short run of every graph, which a package must pass before it is put in place."""
    takes_adapters: bool = False
    served: bool = True
    """Whether the server has a route for it."""
    describe_runner: Callable[[manifest.Package], RunnerChoice] | None = None
    """Only for a task whose decoder may run as a fused step."""


TASKS = {
    manifest.GENERATION: Task(
        "VLMPipeline, LLMPipeline",
        "run",
        smoke.smoke_run,
        takes_adapters=True,
        describe_runner=generation.describe_runner,
    ),
    manifest.TRANSCRIPTION: Task("WhisperPipeline", "transcribe", whisper.smoke_run),
    manifest.TRANSLATION: Task("TranslationPipeline", "translate", translation.smoke_run, served=False),
    manifest.SPEECH: Task("Text2SpeechPipeline", "speak", synthesis.smoke_run, describe_runner=speech.describe_runner),
    manifest.EMBEDDING: Task("TextEmbeddingPipeline", "rank", texts.smoke_run),
    manifest.RERANKING: Task("TextRerankPipeline", "rank", texts.smoke_run),
    manifest.RANKING: Task("RankingSession", "rank", heads.smoke_run),
    manifest.DECISION: Task("DecisionSession", "decide", heads.smoke_run),
}


def tasks_of(package: manifest.Package) -> tuple[str, ...]:
    """The tasks that a package can be opened for, the likeliest first.

    Only its name says that a Qwen3 was trained to rerank.
    """
    if not judge.can_judge(package):
        return (package.task,)
    is_reranker = "rerank" in PurePath(package.manifest.section("source").get("model", str)).name.lower()
    return (manifest.RERANKING, manifest.GENERATION)[:: 1 if is_reranker else -1]


def smoke_run(package: manifest.Package) -> None:
    TASKS[package.task].smoke_run(package)


def may_fuse(package: manifest.Package) -> bool:
    """Whether the package has a quantised decoder, for which the fused step's kernels are worth having."""
    is_quantised = any(package.weights_of(stage).startswith("int") for stage in package.decoder_stages)
    return is_quantised and TASKS[package.task].describe_runner is not None


def runner_of(package: manifest.Package) -> RunnerChoice | None:
    describe = TASKS[package.task].describe_runner
    return describe(package) if describe else None
