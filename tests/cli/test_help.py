"""Asking for help loads none of the libraries that make a start slow."""

import subprocess
import sys


def imported(script):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {script}"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_help_imports_no_large_library():
    loaded = imported("from ovgenai.cli import main; main(['--help'])")
    assert "transcribe" in loaded  # the help itself
    assert not loaded & {"numpy", "openvino", "PIL"}


def test_openvino_has_no_telemetry_when_the_program_imports_it_after_ovgenai():
    loaded = imported("import os; os.environ['CI'] = 'true'; import ovgenai, openvino")
    assert "openvino" in loaded and "openvino_telemetry" not in loaded
