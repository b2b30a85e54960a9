"""The kernels as machine code: chosen for the CPU, compiled once by another process, and kept on disk.

Numba takes a second to import and far longer to compile, so the process that answers only loads the result.
"""

import ctypes
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

from blake3 import blake3
from filelock import FileLock, Timeout

from ovgenai.errors import Error, check_choice, last_line
from ovgenai.package.cache import cache_folder
from ovgenai.package.files import make_folder, replacing
from ovgenai.runtime.device.diagnosis import cpu_features

ENTRY = "ovgenai_fused_step"
TRIPLES = {"linux": "x86_64-unknown-linux-gnu", "win32": "x86_64-pc-windows-msvc-elf"}
BUNDLED = Path(__file__).with_name("compiled")
"""The wheel that a bundle installs has the kernels for its platform here, and needs no compiler."""
_DIGEST_BYTES = 32
_AVX2 = ("avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512vnni")
_REQUEST_TILES = (158, 0x1023, 18)
"""Linux's system call arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA), without which a process cannot use AMX."""

Entry = Callable[[int, int], object]
"""Takes the address of a TEAM record and a thread's number. It runs without the interpreter's lock."""


class Declined(Exception):
    """The fused step cannot run a decoder. The message completes "OpenVINO runs it, since ..."."""


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str
    needs: tuple[str, ...]
    lanes: int
    """The floats in two of its registers."""


@dataclass(frozen=True)
class Kernels:
    entry: Entry
    lanes: int


TARGETS = {
    "amx": Target(
        "x86-64-v4",
        "+avx512vnni,+avx512vbmi,+amx-tile,+amx-int8,+fast-dpwssd",
        (*_AVX512, "avx512vbmi", "amx-tile", "amx-int8"),
        32,
    ),
    "avx512": Target("x86-64-v4", "+avx512vnni,+fast-dpwssd", _AVX512, 32),
    "avxvnni": Target("x86-64-v3", "+avxvnni,+fast-dpwssd", (*_AVX2, "avxvnni"), 16),
    "avx2": Target("x86-64-v3", "+avx2", _AVX2, 16),
}
"""The fastest first."""
_loaded: dict[Path, Kernels] = {}


def usable_targets() -> list[str]:
    """The targets that this CPU runs, the fastest first. `OVGENAI_MAX_ISA` caps them."""
    names = list(TARGETS)
    cap = os.environ.get("OVGENAI_MAX_ISA") or names[0]
    check_choice("OVGENAI_MAX_ISA", cap, names)
    usable = [name for name in names[names.index(cap) :] if all(map(cpu_features().get, TARGETS[name].needs))]
    if "amx" in usable and sys.platform == "linux" and ctypes.CDLL(None).syscall(*map(ctypes.c_long, _REQUEST_TILES)):
        usable.remove("amx")
    return usable


def best_target() -> str:
    targets = usable_targets() if sys.platform in TRIPLES else []
    if not targets:
        raise Declined("the kernels need an x86-64 CPU with AVX2, under Linux or Windows")
    return targets[0]


def kernels_file(target: str, platform: str = sys.platform) -> Path:
    """A bundle's own, or else one in `OVGENAI_KERNELS`, or else one in the cache folder."""
    name = f"{platform}-{target}-{_source_digest()}.kernels"
    if (BUNDLED / name).exists():
        return BUNDLED / name
    return Path(os.environ.get("OVGENAI_KERNELS") or cache_folder() / "kernels") / name


def failure_file(kernels: Path) -> Path:
    """Where the compiler says why it could not make them."""
    return kernels.with_suffix(".failed")


@cache
def _source_digest() -> str:
    here = Path(__file__)
    hasher = blake3()
    for path in (here, here.with_name("records.py"), *sorted(here.with_name("kernels").glob("*.py"))):
        hasher.update(path.read_text("utf-8").encode())
    return hasher.hexdigest(8)


def _compile_command(target: str, platform: str) -> list[str]:
    path = kernels_file(target, platform)
    return [sys.executable, "-P", "-m", f"{__package__}.kernels", target, platform, os.fspath(path)]


def compiled(target: str, platform: str = sys.platform) -> Path:
    """The kernels' file. If it is missing, this waits for the compiler."""
    path = kernels_file(target, platform)
    if read(path) is None:
        make_folder(path.parent, "The kernels' folder")
        command = _compile_command(target, platform)
        run = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, errors="replace")
        if run.returncode:
            raise Error(f"Cannot compile the fused step's kernels: {last_line(RuntimeError(run.stderr))}")
    return path


def check_compilable(target: str) -> None:
    path = kernels_file(target)
    if find_spec("numba") is None:
        raise Declined(f"{path} is missing, and Numba is not installed to make it")
    if failure_file(path).exists():
        raise Declined(f"its kernels failed to compile; {failure_file(path)} says why, and without it they try again")


def start_compiling(target: str) -> None:
    """Start a process of low priority, unless one is at work. Nobody waits for it, and it may outlive this one."""
    check_compilable(target)
    path = kernels_file(target)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock", blocking=False):
            pass
    except Timeout:
        return
    except OSError as error:
        raise Declined(f"the kernels cannot be kept in {path.parent} ({error.strerror})") from error
    quiet = subprocess.DEVNULL
    flags = getattr(subprocess, "IDLE_PRIORITY_CLASS", 0) | getattr(subprocess, "CREATE_NO_WINDOW", 0)
    command = _compile_command(target, sys.platform)
    child = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, process_group=0, creationflags=flags)
    threading.Thread(target=child.wait, name="ovgenai-kernels", daemon=True).start()


def prepare() -> None:
    """Start to compile this CPU's kernels, for a decoder that is yet to be loaded."""
    with suppress(Declined):
        if read(kernels_file(target := best_target())) is None:
            start_compiling(target)


def write(path: Path, code: bytes) -> None:
    with replacing(path) as file:
        file.write(blake3(code).digest() + code)


def read(path: Path) -> bytes | None:
    """The machine code, unless the file is missing or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    code = content[_DIGEST_BYTES:]
    return code if blake3(code).digest() == content[:_DIGEST_BYTES] else None


def load(target: str) -> Kernels | None:
    """The kernels, if they have been compiled. Once loaded they stay, whatever becomes of the file."""
    path = kernels_file(target)
    if path not in _loaded and (code := read(path)):
        _loaded[path] = Kernels(_linked(code), TARGETS[target].lanes)
    return _loaded.get(path)


def _linked(code: bytes) -> Entry:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address(ENTRY)
    engine.detach()  # the code stays for the life of the process, since a team's threads sleep in it
    # Numba's functions first take the addresses for a result and for an exception.
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    unused = ctypes.create_string_buffer(16)
    return partial(signature(address), unused, unused)
