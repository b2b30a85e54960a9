"""What stands in for a GPU, an NPU and Windows on a Linux CPU. A real one is used where there is one."""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

MARKERS = ("gpu", "npu", "windows", "large")
"""Tests with these run only when `-m` names them."""
HERE = Path(__file__).parent
_GPU = Path(os.environ.get("OVGENAI_GPU") or Path.home() / ".cache/ovgenai-gpu")
_WINE = Path(os.environ.get("OVGENAI_WINE") or Path.home() / ".cache/ovgenai-wine")
_OF_THIS_RUN = ("PYTEST_", "OVGENAI_CACHE", "OVGENAI_KERNELS", "OVGENAI_TESTS_KEPT", "HF_HUB_CACHE")


def asked_for(config):
    """The markers that `-m` names, and does not negate."""
    return set(re.findall(r"(?<!not )\b\w+", config.getoption("markexpr"))) & set(MARKERS)


@cache
def has_real(kind):
    code = "import ovgenai, openvino; print(openvino.Core().available_devices)"
    return kind in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def gpu_environment():
    """The variables with which a new process sees Intel's CPU OpenCL runtime as a GPU."""
    if has_real("GPU"):
        return {}
    if not (_GPU / "as_gpu.so").exists():
        raise pytest.UsageError("There is no GPU. Run tests/devices/gpu/setup.sh for an emulated one.")
    return {
        "OCL_ICD_VENDORS": str(_GPU / "vendors"),
        "OPENCL_LAYERS": str(_GPU / "as_gpu.so"),
        "AS_GPU_FAILED": str(_GPU / "failed"),
        "AS_GPU_CACHE": str(_GPU / "kernels"),
        "LD_PRELOAD": str(_GPU / "rt/lib/libtbb.so.12"),  # the one in OpenVINO's wheel is too old for the runtime
        "CL_CONFIG_CPU_SUB_GROUP_CONSTRUCTION": "-1",  # sub-groups span all axes, as on a GPU
    }


def windows_command(*arguments):
    """The command for a Windows program. `python` is the one that has ovgenai."""
    words = [windows_path(each) if isinstance(each, Path) else str(each) for each in arguments]
    if words[0] == "python":
        words[0] = sys.executable if sys.platform == "win32" else r"C:\Python311\python.exe"
    if sys.platform == "win32":
        return words
    if not (_WINE / "prefix/drive_c/Python311/python.exe").exists():
        pytest.fail("This is not Windows. Run tests/devices/windows/setup.sh for Wine.")
    return [str(HERE / "windows/win"), *words]


def windows_environment(**more):
    """The variables for a Windows program, without this test run's own folders."""
    return {name: value for name, value in os.environ.items() if not name.startswith(_OF_THIS_RUN)} | more


def on_windows(*arguments, cwd=None, stdin=b"", timeout=900, **variables):
    """A Windows program's exit code, standard output and standard error."""
    environment = windows_environment(**variables)
    run = subprocess.run(
        windows_command(*arguments), cwd=cwd, input=stdin, capture_output=True, env=environment, timeout=timeout
    )
    return run.returncode, *(text.decode("utf-8", "replace").replace("\r\n", "\n") for text in (run.stdout, run.stderr))


def windows_path(path):
    return str(path) if sys.platform == "win32" else "Z:" + str(path).replace("/", "\\")
