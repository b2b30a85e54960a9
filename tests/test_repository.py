"""The recipes run, and the drawings are current."""

import runpy

import pytest

from graphs import draw
from tests.support.paths import ROOT

RECIPES = {"smolvlm": "smolvlm", "qwen2_vl": "qwen2_5_vl", "llama": "gemma3_text", "gpt2": "gpt2"}


@pytest.mark.parametrize("recipe", sorted(path.stem for path in (ROOT / "export").glob("*.py")))
def test_recipe(checkpoint, tmp_path, capsys, recipe):
    runpy.run_path(ROOT / "export" / f"{recipe}.py")["main"](tmp_path / "out", checkpoint(RECIPES[recipe]))
    assert (tmp_path / "out" / "ovgenai.json").exists()
    assert capsys.readouterr().out.strip()


@pytest.mark.parametrize("name", draw.FAMILIES)
def test_drawings_are_current(package, name):
    for file, text in draw.pages(name, package(name)).items():
        assert (ROOT / "graphs" / file).read_text("utf-8") == text, "run `python -m graphs.draw`"
