"""The export recipes run."""

import runpy

import pytest

from tests.support.paths import ROOT

pytestmark = pytest.mark.slow
RECIPES = {"qwen2_vl": "qwen2_5_vl", "llama": "gemma3_text", "llava": "llava_next", "pixtral": "mistral3"}
RECIPES |= {"minicpmv": "minicpmv-2.6"}
"""The tiny checkpoint of each recipe that has none of its own name."""


@pytest.mark.parametrize("recipe", sorted(path.stem for path in (ROOT / "export").glob("*.py")))
def test_recipe(checkpoint, tmp_path, capsys, recipe):
    runpy.run_path(ROOT / "export" / f"{recipe}.py")["main"](tmp_path / "out", checkpoint(RECIPES.get(recipe, recipe)))
    assert (tmp_path / "out" / "ovgenai.json").exists()
    assert capsys.readouterr().out.strip()
