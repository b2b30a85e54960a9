"""What the references make, kept on disk between runs: checkpoints, converted tokenizers and answers.

All of it is made again when a file of tests/support, or the version of a library that takes part, changes.
"""

import inspect
import os
import pickle
import shutil
import time
from functools import cache, wraps
from importlib.metadata import version
from pathlib import Path

from blake3 import blake3
from filelock import FileLock
from platformdirs import user_cache_path

LIBRARIES = ("numpy", "openvino", "openvino-tokenizers", "peft", "pillow", "safetensors", "sentencepiece")
LIBRARIES += ("tokenizers", "torch", "torchvision", "transformers")
UNUSED_SECONDS = 3 * 24 * 3600


def digest(*values):
    return blake3(pickle.dumps(values)).hexdigest(12)


def contents(folder, pattern="*"):
    """A digest of the names and bytes of a folder's files."""
    files = sorted(path for path in folder.rglob(pattern) if path.is_file())
    return digest([(path.relative_to(folder).as_posix(), blake3(path.read_bytes()).digest()) for path in files])


def home():
    return Path(os.environ.get("OVGENAI_TESTS_KEPT") or user_cache_path("ovgenai-tests") / "kept")


@cache
def _root():
    """The folder for these sources and versions. Those of others are removed once they have lain unused."""
    root = home() / f"made-{digest(contents(Path(__file__).parent, '*.py'), [version(name) for name in LIBRARIES])}"
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(home() / "cleaning.lock"):
        os.utime(root)
        for other in home().glob("made-*"):
            if time.time() - other.stat().st_mtime > UNUSED_SECONDS:
                shutil.rmtree(other, ignore_errors=True)
    return root


def filled_once(folder, fill):
    """The path that `fill` returns for the empty folder. Of all processes, only the first to ask calls it."""
    done = folder.with_name(f"{folder.name}.done")
    with FileLock(folder.with_name(f"{folder.name}.lock")):
        if not (done.exists() and folder.exists()):
            done.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            done.write_text(str(fill(folder)), "utf-8")
        return Path(done.read_text("utf-8"))


def folder(name, fill):
    """Like `filled_once`, for all runs. The name must stand for whatever `fill` reads outside tests/support."""
    return filled_once(_root() / name, fill)


def copy(name, fill, target):
    """Like `folder`, but give a copy in `target`, so that no test can spoil what is kept.

    An adapter or a head names its base by its path, which stays the kept one.
    """
    inner = folder(name, fill)
    shutil.copytree(_root() / name, target, dirs_exist_ok=True)
    return target / inner.relative_to(_root() / name)


def by_checkpoint(compute):
    """Keep the results of a function of a checkpoint's files and further arguments. A hub id's are not kept.

    A test that patches the reference calls `compute.anew`, which neither reads nor writes what is kept.
    """
    source = inspect.getsource(compute)

    @wraps(compute)
    def get(checkpoint, *arguments, **options):
        if not Path(checkpoint).is_dir():
            return compute(checkpoint, *arguments, **options)

        def fill(target):
            (target / "result").write_bytes(pickle.dumps(compute(checkpoint, *arguments, **options)))
            return target / "result"

        key = digest(source, contents(Path(checkpoint)), arguments, options)
        return pickle.loads(folder(f"{compute.__name__}-{key}", fill).read_bytes())

    get.anew = compute
    return get
