"""The CPU's instructions, and what Linux tells of accelerators that OpenVINO cannot use."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

_INSTRUCTIONS = {
    "int8": ("amx-int8", "avx512vnni", "avxvnni", "i8mm", "dotprod"),
    "bf16": ("amx-bf16", "avx512bf16", "bf16"),
}
_INTEL, _OTHER_MAKERS = "0x8086", ("0x10de", "0x1002")
_ACCELERATORS = {  # the start of its PCI class, its device files, and its driver
    "GPU": (
        "0x03",
        "dev/dri/renderD*",
        "Intel's OpenCL driver: the package intel-opencl-icd, or github.com/intel/compute-runtime",
    ),
    "NPU": ("0x12", "dev/accel/accel*", "Level Zero (libze1) and the packages of github.com/intel/linux-npu-driver"),
}


@cache
def cpu_features() -> Mapping[str, bool]:
    """Whether this CPU has each instruction set that LLVM can ask it about, by LLVM's names."""
    from llvmlite import binding  # it takes 37 MB, which most loads need not spend

    return dict(binding.get_host_cpu_features())


def has_amx() -> bool:
    return cpu_features().get("amx-bf16", False)


def cpu_support(features: Mapping[str, bool]) -> dict[str, str]:
    """The CPU's fast instructions for each number format. A format that `features` says nothing of is left out."""
    support = {}
    for kind, names in _INSTRUCTIONS.items():
        if found := ", ".join(name for name in names if features.get(name)):
            support[kind] = f"yes ({found})"
        elif features.keys() & names:
            support[kind] = "no fast instructions"
    return support


def advice(available: Sequence[str], root: Path = Path("/")) -> dict[str, str]:
    """For each kind of accelerator that the machine has and OpenVINO does not list."""
    found, present = dict[str, str](), list(_pci_devices(root))
    for kind, (start, pattern, driver) in _ACCELERATORS.items():
        makers = {maker for maker, group in present if group.startswith(start)}
        files = sorted(root.glob(pattern))
        if any(device.startswith(kind) for device in available):
            continue
        if _INTEL not in makers:
            found |= {kind: "It is not Intel's, and OpenVINO runs only on those."} if makers & {*_OTHER_MAKERS} else {}
        elif not files:
            found[kind] = f"There is no /{pattern}. Update the kernel and its firmware, or pass it into the container."
        elif not any(os.access(file, os.R_OK | os.W_OK) for file in files):
            found[kind] = f"You may not open {files[0]}. Run `sudo usermod -aG render $USER`, and log in again."
        else:
            found[kind] = f"Install {driver}."
    return found


def _pci_devices(root: Path) -> Iterator[tuple[str, str]]:
    for device in root.glob("sys/bus/pci/devices/*"):
        with suppress(OSError):
            yield (device / "vendor").read_text("ascii").strip(), (device / "class").read_text("ascii")
