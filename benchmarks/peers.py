"""Installs the peers that are missing."""

import importlib.metadata
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import psutil

from benchmarks.harness import kept
from benchmarks.processes import ChildError, measure
from tests.support import fourth

LLAMA_CPP_PYTHON = "0.3.38"
_PINS = {
    "openvino-genai": "2026.4.1.0",
    "transformers": "5.27.1",
    "torch": "2.14.1",
    "torchvision": "0.29.1",
}
_LLAMA_CPP_NEEDS = ["diskcache==5.6.3", "sentencepiece==0.2.1"]
APART = {
    "faster-whisper": ["faster-whisper==1.2.1", "ctranslate2==4.9.4"],
    "pymupdf4llm": ["pymupdf4llm==2.2", "pymupdf==2.2", "pymupdf_layout==2.2"],
    "docling": [
        *("docling-slim==2.143.0", "docling-parse==7.27.1", "docling-ibm-models==4.0.5", "filetype==1.2.0"),
        *(
            "rtree==1.4.1",
            "marko==2.2.6",
            "pylatexenc==2.11",
            "polyfactory==3.5.0",
            "faker==40.83.0",
            "langcodes==3.5.2",
        ),
    ],
}
"""Peers whose own requirements would change the harness's environment."""
_TILE_CONFIG = "_tile_loadconfig(&tc);", 'asm volatile("ldtilecfg %0" :: "m"(tc));'
"""GCC 12's intrinsic lets it drop most of the settings that the instruction reads, and llama.cpp then dies on AMX."""
_PIP = [sys.executable, "-m", "pip"]


def install_missing() -> None:
    """Into the harness's environment. Another version that is already there stays, and the results state it."""
    missing = [f"{name}=={pin}" for name, pin in _PINS.items() if not any(importlib.metadata.distributions(name=name))]
    if missing:
        print(f"installing {' '.join(missing)}", file=sys.stderr)
        measure([*_PIP, "install", *missing])


def apart(work: Path, name: str) -> Path:
    """A folder to import one of `APART` from."""
    return kept(
        work / name,
        lambda folder: measure([*_PIP, "install", "--no-deps", "--target", folder, *APART[name]]),
    )


def with_transformers_4() -> Path:
    """A folder to import optimum-intel and qwen-tts from, with the transformers that they need."""
    try:
        return fourth.install()
    except subprocess.CalledProcessError as error:
        raise ChildError(f"pip could not install {' '.join(fourth.PACKAGES)}.") from error


def llama_cpp_source(work: Path) -> Path:
    """llama-cpp-python's source package, which holds all of llama.cpp."""

    def fetch(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=work) as scratch:
            source_only = ["--no-deps", "--no-binary", "llama-cpp-python"]
            measure([*_PIP, "download", *source_only, "--dest", scratch, f"llama-cpp-python=={LLAMA_CPP_PYTHON}"])
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(scratch, filter="data")
            next(path for path in Path(scratch).iterdir() if path.is_dir()).rename(folder)

    return kept(work / f"llama-cpp-python-{LLAMA_CPP_PYTHON}-source", fetch)


def llama_cpp(work: Path) -> Path:
    """A folder to import `llama_cpp` from, compiled for this CPU: generic builds are several times slower."""

    def build(folder: Path) -> None:
        if not shutil.which("cmake"):
            raise ChildError("llama.cpp is compiled here, but cmake was not found. Install it and a C++ compiler.")
        source = llama_cpp_source(work)
        objects = source / "build"
        amx = source / "vendor/llama.cpp/ggml/src/ggml-cpu/amx/mmq.cpp"
        amx.write_text(amx.read_text("utf-8").replace(*_TILE_CONFIG), "utf-8")
        measure([*_PIP, "install", "--no-deps", "--target", folder, *_LLAMA_CPP_NEEDS])
        measure(["cmake", "-S", source, "-B", objects, "-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON"])
        nice, jobs = ["nice"] if shutil.which("nice") else [], str(psutil.cpu_count())
        measure([*nice, "cmake", "--build", objects, "--config", "Release", "-j", jobs, "--target", "llama", "mtmd"])
        shutil.copytree(source / "llama_cpp", folder / "llama_cpp")
        (libraries := folder / "llama_cpp" / "lib").mkdir(exist_ok=True)
        for pattern in ("*.so", "*.so.*", "*.dylib", "*.dll"):
            for library in objects.rglob(pattern):
                shutil.copy(library, libraries, follow_symlinks=False)

    return kept(work / f"llama-cpp-python-{LLAMA_CPP_PYTHON}", build)
