"""Each side's form of a model, and the worker that runs it. The peers' forms are kept between runs."""

import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks import peers
from benchmarks.harness import Settings, kept
from benchmarks.processes import Sample, Worker, measure
from ovgenai.export.checkpoints.source import find_source
from ovgenai.runtime.engine.fused import library
from tests.support import questions

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SMOLVLM2 = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_MEDIUM = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMOLLM2_LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
WHISPER, TTS = "openai/whisper-base", "qwen3-tts-0.6b"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SIGLIP = "google/siglip2-base-patch16-224"
DOCLING = "ibm-granite/granite-docling-258M"
QWEN, QUARTER_QWEN = "qwen2-vl-2b", "qwen2-vl-quarter"
EXPERTS, QWEN3_5 = "ibm-granite/granite-3.1-1b-a400m-instruct", "qwen3.5-4b"
LFM2 = "lfm2-350m"
CORES = psutil.cpu_count(logical=False) or 1
_RANDOM = {QWEN: ("qwen2_vl", "--depth", "1.0"), QUARTER_QWEN: ("qwen2_vl", "--depth", "0.25"), TTS: ("qwen3_tts",)}
_RANDOM |= {QWEN3_5: ("qwen3_5",), LFM2: ("lfm2",)}
"""The module that writes each, and its arguments."""
_SHORT_NAMES = {SMOLVLM: "smolvlm", SMOLVLM2: "smolvlm2", SMOLLM2: "smollm2", WHISPER: "whisper", RERANKER: "reranker"}
_SHORT_NAMES |= {DOCLING: "granite-docling", EXPERTS: "granite-experts", SMOLLM2_LARGE: "smollm2-large"}
_SHORT_NAMES |= {SMOLLM2_MEDIUM: "smollm2-medium", SIGLIP: "siglip2"}
_TASKS = {
    DOCLING: ("image-text-to-text", "DocumentPipeline"),
    SMOLLM2: ("text-generation-with-past", "LLMPipeline"),
    SMOLLM2_MEDIUM: ("text-generation-with-past", "LLMPipeline"),
    SMOLLM2_LARGE: ("text-generation-with-past", "LLMPipeline"),
    EXPERTS: ("text-generation-with-past", "LLMPipeline"),
    LFM2: ("text-generation-with-past", "LLMPipeline"),
    WHISPER: ("automatic-speech-recognition-with-past", "WhisperPipeline"),
    RERANKER: ("text-classification", "TextRerankPipeline"),
    SIGLIP: ("zero-shot-image-classification", "TextEmbeddingPipeline"),
    TTS: ("", "Text2SpeechPipeline"),
}
_SEEING = ("image-text-to-text", "VLMPipeline")
_REQUANTISE = """
import sys, llama_cpp
settings = llama_cpp.llama_model_quantize_default_params()
settings.ftype, settings.allow_requantize = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0, True
sys.exit(llama_cpp.llama_model_quantize(*map(str.encode, sys.argv[1:]), settings))
"""

Starter = Callable[[], Worker]


@cache
def checkpoint(settings: Settings, model: str) -> Path:
    """Contenders get a local folder, so that no timing includes a request to the hub."""
    if model not in _RANDOM:
        return find_source(model).folder
    module, *arguments = _RANDOM[model]
    command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    imports = peers.with_transformers_4() if model == TTS else None
    return kept(settings.work / f"{model}-random", lambda folder: measure([*command, folder], imports))


def _folder(settings: Settings, model: str, form: str) -> Path:
    return settings.work / f"{_SHORT_NAMES.get(model, model)}-{form}"


def _export(command: list[str | Path], out: Path, imports: Path | None = None) -> Sample:
    shutil.rmtree(out, ignore_errors=True)
    sample = measure(command, imports)
    return {**sample, "output_mb": sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 1e6}


def photograph(name: str) -> Path:
    """One of scikit-image's samples."""
    import skimage.data

    return Path(skimage.data.__file__).with_name(name)


def _calibration_pictures(folder: Path) -> None:
    """Four drawings and four photographs. None is among those that are timed, or among the drawn questions."""
    questions.write(folder, seed=1, count=4)
    for name in ("chelsea.png", "astronaut.png", "rocket.jpg", "motorcycle_left.png"):
        shutil.copy(photograph(name), folder)


def export_ours(settings: Settings, model: str, out: Path, weights: str = "int8") -> Sample:
    """`weights` is a format, or "calibrated"."""
    command = [settings.python, "-m", "ovgenai", "export", checkpoint(settings, model), out]
    if weights == "calibrated":
        return _export([*command, "--calibrate", kept(settings.work / "calibration", _calibration_pictures)], out)
    return _export([*command, "--weights", weights], out)


def export_optimum(settings: Settings, model: str, out: Path) -> Sample:
    command = [sys.executable, "-m", "optimum.commands.optimum_cli", "export", "openvino", "--weight-format", "int8"]
    task, _ = _TASKS.get(model, _SEEING)
    return _export([*command, "--task", task, "-m", checkpoint(settings, model), out], out, peers.with_transformers_4())


@cache
def package(settings: Settings, model: str, weights: str) -> Path:
    """Never kept between runs: it must come from the code under test."""
    export_ours(settings, model, out := _folder(settings, model, f"{weights}-ovgenai"), weights)
    return out


def _optimum_folder(settings: Settings, model: str) -> Path:
    return kept(_folder(settings, model, "int8-optimum"), partial(export_optimum, settings, model))


def _gguf_folder(settings: Settings, model: str) -> Path:
    def convert(folder: Path) -> None:
        script = peers.llama_cpp_source(settings.work) / "vendor" / "llama.cpp" / "convert_hf_to_gguf.py"
        command, imports = [sys.executable, script, checkpoint(settings, model)], peers.llama_cpp(settings.work)
        folder.mkdir()
        measure([*command, "--outtype", "q8_0", "--outfile", folder / "model.gguf"], imports)
        if _TASKS.get(model, _SEEING) == _SEEING:
            measure([*command, "--mmproj", "--outtype", "f16", "--outfile", folder / "mmproj.gguf"], imports)

    return kept(_folder(settings, model, "q8_0-gguf"), convert)


def _pipeline(model: str) -> str:
    return _TASKS.get(model, _SEEING)[1]


def ours(settings: Settings, model: str, weights: str = "auto", **options: Any) -> Starter:
    """`options` go to each request, but for the dict `load`."""
    folder = package(settings, model, weights)
    with suppress(library.Declined):
        library.compiled(library.best_target())  # as after any first use, and so that no compiler runs meanwhile
    return partial(Worker, settings.python, "ours", folder=folder, pipeline=_pipeline(model), **options)


def ours_on_their_graphs(settings: Settings, model: str) -> Starter:
    return partial(Worker, settings.python, "ours", folder=_optimum_folder(settings, model), pipeline=_pipeline(model))


def optimum_intel(settings: Settings, model: str) -> Starter:
    imports, folder = peers.with_transformers_4(), _optimum_folder(settings, model)
    return partial(Worker, sys.executable, "hugging_face", imports, folder=folder, optimum=True)


def optimum_clip(settings: Settings, model: str) -> Starter:
    return partial(Worker, sys.executable, "clip", peers.with_transformers_4(), folder=_optimum_folder(settings, model))


def transformers(settings: Settings, model: str) -> Starter:
    return partial(Worker, sys.executable, "hugging_face", folder=checkpoint(settings, model), optimum=False)


def genai(settings: Settings, model: str) -> Starter:
    return partial(Worker, sys.executable, "genai", folder=_optimum_folder(settings, model), pipeline=_pipeline(model))


def genai_on_our_graphs(settings: Settings, model: str, weights: str) -> Starter:
    """For a large text model, which optimum-cli takes long to export. Both sides then have the very same weights."""
    return partial(Worker, sys.executable, "genai", folder=package(settings, model, weights), pipeline=_pipeline(model))


def llama_cpp(settings: Settings, model: str, context: int = 2048, gguf_type: str = "q8_0") -> Starter:
    """`gguf_type` is "q8_0" or "q4_0"."""
    imports, folder = peers.llama_cpp(settings.work), _gguf_folder(settings, model)
    if gguf_type == "q4_0":
        folder = kept(_folder(settings, model, "q4_0-gguf"), partial(_as_q4_0, imports, folder))
    return partial(Worker, sys.executable, "llama", imports, folder=folder, threads=CORES, context=context)


def _as_q4_0(imports: Path, source: Path, target: Path) -> None:
    target.mkdir()
    measure([sys.executable, "-c", _REQUANTISE, source / "model.gguf", target / "model.gguf"], imports)


def faster_whisper(settings: Settings, model: str) -> Starter:
    imports, source = peers.apart(settings.work, "faster-whisper"), checkpoint(settings, model)
    convert = [sys.executable, "-m", "ctranslate2.converters.transformers", "--model", source, "--quantization", "int8"]
    convert += ["--copy_files", "tokenizer.json", "--output_dir"]
    folder = kept(_folder(settings, model, "int8-ctranslate2"), lambda out: measure([*convert, out], imports))
    return partial(Worker, sys.executable, "faster_whisper", imports, folder=folder, threads=CORES)


def docling_vlm(settings: Settings) -> Starter:
    return partial(Worker, sys.executable, "docling_vlm", peers.apart(settings.work, "docling"))


def pymupdf4llm(settings: Settings) -> Starter:
    return partial(Worker, sys.executable, "text_layer", peers.apart(settings.work, "pymupdf4llm"), name="pymupdf4llm")


def liteparse() -> Starter:
    return partial(Worker, sys.executable, "text_layer", name="liteparse")


def qwen_tts(settings: Settings, model: str) -> Starter:
    return partial(Worker, sys.executable, "qwen", peers.with_transformers_4(), folder=checkpoint(settings, model))
