"""The table of tasks, the pipelines and the package format name the same tasks."""

from ovgenai.cli import _COMMANDS
from ovgenai.package import manifest
from ovgenai.pipelines.auto import PIPELINES
from ovgenai.pipelines.tasks import TASKS


def test_each_task_of_the_format_has_its_pipeline_and_command():
    assert set(manifest.TASKS) == TASKS.keys() == PIPELINES.keys()
    for name, task in TASKS.items():
        assert PIPELINES[name].__name__ in task.pipeline
        assert task.command in _COMMANDS
