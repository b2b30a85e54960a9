"""Compiles graphs with the NPU's own compiler, which needs no device: npu_compile.py PLATFORM GRAPH.xml...

Each graph's properties are in a JSON file beside it. It prints the error of each, or null, as a line of JSON.
"""

import json
import sys
from pathlib import Path

import ovgenai  # noqa: F401  It imports OpenVINO with its telemetry off.

# isort: split
import openvino as ov

if __name__ == "__main__":
    core = ov.Core()
    for path in map(Path, sys.argv[2:]):
        properties = json.loads(path.with_suffix(".json").read_bytes())
        properties |= {"NPU_PLATFORM": sys.argv[1], "NPU_COMPILER_TYPE": "PLUGIN"}
        if "NPUW_LLM" in properties:
            properties |= {"NPUW_WEIGHTS_BANK_ALLOC": "CPU", "NPUW_DEVICES": "NPU"}
        try:
            core.compile_model(core.read_model(path), "NPU", properties)
            print("null", flush=True)
        except RuntimeError as error:
            print(json.dumps(str(error)[-1200:]), flush=True)
