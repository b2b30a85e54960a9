"""Tiny checkpoints, and the f32 folders that optimum-intel makes of them under transformers 4."""

import json
import subprocess
import sys

import pytest

from tests.support import fourth, layouts, tiny, vocabularies

# In a process of its own: optimum-intel patches transformers for good.
EXPORT = """
import json, sys
from optimum.exporters.openvino import main_export
from optimum.intel import OVConfig
for job in json.loads(sys.argv[1]):
    main_export(**job, ov_config=OVConfig(dtype="fp32"), library_name="transformers")
"""
UNBUILT = ("gpt_neox", "bloom")  # the second has no position_ids
EXPORTED = ("mistral", "qwen2", "bloom", "idefics3", "smolvlm", "qwen2_vl", "qwen2_5_vl", "whisper")
FOR_GENAI = ("qwen2", "qwen2_vl")


@pytest.fixture(scope="session")
def source(checkpoint, tmp_path_factory):
    """`source(name)`: like `checkpoint`, with the architectures that have no builder."""
    made = {name: tiny.text_model(name, vocabularies.llama, tmp_path_factory.mktemp(name)) for name in UNBUILT}
    return lambda name: made.get(name) or checkpoint(name)


@pytest.fixture(scope="session")
def theirs(source, tmp_path_factory):
    """Their folders by name, and `stateless`."""
    root = tmp_path_factory.mktemp("optimum")

    def job(name, output, **options):
        task = "image-text-to-text" if name in tiny.VISION else "text-generation-with-past"
        if name == "whisper":
            task, options["nb_max_frames"] = "automatic-speech-recognition-with-past", 200
        released = layouts.rewrite(source(name), tmp_path_factory.mktemp(name), "fourth")
        return {"model_name_or_path": str(released), "output": str(root / output), "task": task, **options}

    jobs = [job(name, name, convert_tokenizer=name in FOR_GENAI) for name in EXPORTED]
    jobs.append(job("qwen2", "stateless", stateful=False))
    command = [sys.executable, "-P", "-c", EXPORT, json.dumps(jobs)]
    run = subprocess.run(command, env=fourth.environment(), capture_output=True, check=False)
    assert run.returncode == 0, run.stderr.decode(errors="replace")
    return {folder.name: folder for folder in root.iterdir()}
