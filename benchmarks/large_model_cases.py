"""The cases about models of a billion parameters and more: a mixture of experts, draft models and a 4B model."""

from collections.abc import Callable

from benchmarks import models
from benchmarks.harness import Settings, race, started
from benchmarks.models import EXPERTS, QWEN3_5, SMOLLM2, SMOLLM2_LARGE
from benchmarks.names import DRAFTED, GENAI, LLAMA_CPP, NO_LOOKUP, OURS
from benchmarks.processes import ROOT, Sample, Worker
from benchmarks.report import Result, Results
from benchmarks.text_cases import PASSAGE, PLAIN, Prompts

_ANSWER_TOKENS, _VISUAL_TOKENS = 48, 256
_TASKS = ["Explain how tides work.", "Write a Python function that merges two sorted lists.", "How do I bake bread?"]


def _completions(
    starters: dict[str, models.Starter], prompt: Callable[[int], str], repeats: int
) -> dict[str, list[Sample]]:
    """`prompt` gets the repeat, or -1 to warm up. Each must start in its own way, or a prefix cache would serve it."""

    def complete(worker: Worker, repeat: int) -> Sample:
        return worker.call("complete", prompts=[prompt(repeat)], tokens=_ANSWER_TOKENS)

    with started(starters) as workers:
        for worker in workers.values():
            complete(worker, -1)
        return race(workers, complete, repeats)


def _story(repeat: int) -> str:
    return f"{repeat + 2}. {PASSAGE[:1000]}\n\nA story about a girl who finds a map:\n"


def experts(settings: Settings) -> Results:
    starters = {
        LLAMA_CPP: models.llama_cpp(settings, EXPERTS),
        GENAI: models.genai_on_our_graphs(settings, EXPERTS, "int8"),
        NO_LOOKUP: models.ours(settings, EXPERTS, "int8", load=PLAIN),
    }
    samples = _completions(starters, _story, settings.repeats)
    description = f"granite-3.1-1b-a400m, first token on an unseen prompt, and {_ANSWER_TOKENS} tokens of new text"
    yield "experts", Result(description, samples, LLAMA_CPP)


def large_text(settings: Settings) -> Results:
    for weights, gguf_type in (("int8", "q8_0"), ("int4", "q4_0")):
        starters = {
            LLAMA_CPP: models.llama_cpp(settings, SMOLLM2_LARGE, gguf_type=gguf_type),
            GENAI: models.genai_on_our_graphs(settings, SMOLLM2_LARGE, weights),
            NO_LOOKUP: models.ours(settings, SMOLLM2_LARGE, weights, load=PLAIN),
        }
        samples = _completions(starters, _story, settings.repeats)
        work = f"first token on an unseen prompt, and {_ANSWER_TOKENS} tokens of new text"
        yield (
            f"text-1.7b-{weights}",
            Result(f"SmolLM2-1.7B in {weights} and {gguf_type.upper()}, {work}", samples, GENAI),
        )


def draft_model(settings: Settings) -> Results:
    prompts, draft = Prompts(models.checkpoint(settings, SMOLLM2)), models.package(settings, SMOLLM2, "int8")
    starters = {
        OURS: models.ours(settings, SMOLLM2_LARGE, "int8"),
        DRAFTED: models.ours(settings, SMOLLM2_LARGE, "int8", load={"draft_model": str(draft)}),
    }

    turns = [prompts.turn(_TASKS[repeat % len(_TASKS)]) for repeat in range(settings.repeats + 1)]
    samples = _completions(starters, turns.__getitem__, settings.repeats)
    description = f"SmolLM2-1.7B with SmolLM2-135M as its draft model, both int8; {_ANSWER_TOKENS} tokens of new text"
    yield "draft-model", Result(description, samples, OURS)


def large_model(settings: Settings) -> Results:
    exports, out = {}, settings.work / "timed-export"
    for model, weights in ((EXPERTS, "int8"), (QWEN3_5, "int4")):
        exports[f"{model.rpartition('/')[2]}, {weights}"] = [models.export_ours(settings, model, out, weights)]
    yield "large-export", Result("A real mixture of experts, and Qwen3.5-4B's shapes; the whole process", exports)
    with Worker(settings.python, "ours", folder=out, max_visual_tokens=_VISUAL_TOKENS) as worker:
        sample = worker.call("loading") | worker.ask("What is this?", [ROOT / "samples" / "coffee.jpg"], 16)
    del sample["answer"]
    description = f"Qwen3.5-4B's shapes in int4, a new process's first answer on the photo at {_VISUAL_TOKENS} tokens"
    yield "large-model", Result(description, {OURS: [sample]})


CASES = {"experts": experts, "text-1.7b": large_text, "draft-model": draft_model, "large-model": large_model}
