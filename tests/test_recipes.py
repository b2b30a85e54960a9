"""The export recipes store the weights that they name, and their packages answer."""

import json
import re
import runpy
import wave

import numpy as np
import pytest

from tests.support.paths import ROOT

pytestmark = pytest.mark.slow
RECIPES = {"qwen2_vl": "qwen2_5_vl", "llama": "gemma3_text", "llava": "llava_next", "pixtral": "mistral3"}
RECIPES |= {"minicpmv": "minicpmv-2.6"}
"""The tiny checkpoint of each recipe that has none of its own name."""


def check_sight(result, source):
    budget = re.search(r"max_visual_tokens=(\d+)", source)
    assert 0 < result.usage.visual_tokens <= (int(budget[1]) if budget else result.usage.prompt_tokens)
    assert len(set(result.token_ids[0])) > 4


def check_text(result, _):
    assert len(set(str(result))) > 4


def check_reranking(ranked, _):
    indices, scores = zip(*ranked, strict=True)
    assert sorted(indices) == [0, 1]
    assert scores[0] > scores[1]


def check_ranking(reply, _):
    best, other = (each["probability"] for each in reply["ranked"])
    assert best > other > 0
    assert best + other == pytest.approx(1)


def check_decision(reply, _):
    (answer,) = reply["answers"].values()
    assert 0 < answer["noul"] < 1


def check_pages(document, _):
    assert document.pages
    assert all(page.token_ids for page in document.pages)


def check_speech(path, _):
    with wave.open(path) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
    assert len(np.unique(samples)) > 100


def check_segment(line, _):
    start, end, _ = line.split(maxsplit=2)
    assert 0 <= float(start) < float(end)


CHECKS = {
    "VLMPipeline": check_sight,
    "LLMPipeline": check_text,
    "TranslationPipeline": check_text,
    "TextRerankPipeline": check_reranking,
    "RankingSession": check_ranking,
    "DecisionSession": check_decision,
    "DocumentPipeline": check_pages,
    "Text2SpeechPipeline": check_speech,
    "WhisperPipeline": check_segment,
}
"""Of what a recipe prints, by the class that it runs."""


@pytest.mark.parametrize("recipe", sorted((ROOT / "export").glob("*.py")), ids=lambda path: path.stem)
def test_recipe(checkpoint, tmp_path, recipe):
    source = recipe.read_text("utf-8")
    printed = []
    main = runpy.run_path(recipe, {"print": printed.append})["main"]
    main(tmp_path / "out", checkpoint(RECIPES.get(recipe.stem, recipe.stem)))

    components = json.loads((tmp_path / "out" / "ovgenai.json").read_bytes())["components"]
    stored = {component["weights"] for component in components.values()}
    assert set(re.findall(r'weights="(\w+)"', source)) <= stored
    (check,) = (CHECKS[name] for name in re.findall(r"ovgenai\.([A-Z]\w+)\(", source))
    assert printed
    for each in printed:
        check(each, source)
