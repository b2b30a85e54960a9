"""GGUF files of tiny checkpoints, written by llama.cpp's own converter."""

import logging
import runpy
import subprocess
import sys
from unittest.mock import patch

from filelock import FileLock

from benchmarks import peers
from tests.support import fourth
from tests.support.paths import ROOT


def llama_cpp():
    """The folder of its source, which is downloaded on first use."""
    with FileLock(fourth.cache_folder() / "llama.cpp.lock"):
        return peers.llama_cpp_source(fourth.cache_folder()) / "vendor" / "llama.cpp"


def convert(*pairs):
    """Each checkpoint and its file, in one process. The converter brings its own `gguf`, so that is a new one."""
    arguments = [llama_cpp(), *(path for pair in pairs for path in pair)]
    run = subprocess.run(
        [sys.executable, "-m", __name__, *map(str, arguments)], cwd=ROOT, capture_output=True, check=False
    )
    assert run.returncode == 0, run.stderr.decode(errors="replace")


def _main(source, *paths):
    sys.path[:0] = [source, f"{source}/gguf-py"]
    from conversion import base, gemma, phi

    logging.disable()
    base.TextModel.get_vocab_base_pre = lambda *_: "qwen2"  # it knows only released vocabularies, by their hashes
    gemma.Gemma3Model.set_vocab = phi.Phi3MiniModel.set_vocab = base.TextModel._set_vocab_llama_hf
    main = runpy.run_path(f"{source}/convert_hf_to_gguf.py")["main"]
    for checkpoint, file in zip(paths[::2], paths[1::2], strict=True):
        options = ["--no-mtp"] * ("qwen3_5" in file)
        with patch.object(sys, "argv", ["convert", checkpoint, "--outtype", "f32", "--outfile", file, *options]):
            main()


if __name__ == "__main__":
    _main(*sys.argv[1:])
