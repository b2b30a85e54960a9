"""The table of tasks, the pipelines and the package format name the same tasks."""

import openvino_genai
import pytest

import ovgenai
from ovgenai.cli import _COMMANDS
from ovgenai.package import manifest
from ovgenai.pipelines.auto import PIPELINES
from ovgenai.pipelines.tasks import TASKS
from tests.support.paths import ROOT


def test_each_task_of_the_format_has_its_pipeline_and_command():
    assert set(manifest.TASKS) == TASKS.keys() == PIPELINES.keys()
    for name, task in TASKS.items():
        assert PIPELINES[name].__name__ in task.pipeline
        assert task.command in _COMMANDS


def test_each_pipeline_of_openvino_genai_is_here_or_says_what_to_use():
    lacking = [name for name in dir(openvino_genai) if name.endswith("Pipeline") and not hasattr(ovgenai, name)]
    assert lacking
    for name in lacking:
        with pytest.raises(AttributeError, match=f"ovgenai has no {name}\\. \\w"):
            getattr(ovgenai, name)
        assert f"`{name}`" in (ROOT / "docs/migrating.md").read_text("utf-8")


def test_the_tokenizers_end_token_stops_a_fine_tune(package, copied):
    folder = copied(package("llama"))
    end = ovgenai.LLMPipeline(folder).get_tokenizer().get_eos_token_id()
    (folder / "generation_config.json").write_text('{"eos_token_id": 3}', "utf-8")
    result = ovgenai.LLMPipeline(folder).generate(["Hello"], logit_bias={end: 100}, max_new_tokens=5)
    assert result.token_ids == [[end]]
