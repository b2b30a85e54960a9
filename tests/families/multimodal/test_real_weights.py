"""SmolVLM's released weights against transformers. The checkpoint is downloaded unless it is in the cache."""

import shutil

import pytest

from tests.support import reference
from tests.support.awkward import picture

pytestmark = pytest.mark.slow
MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TILE_TOKENS = 64


@pytest.fixture(scope="module")
def pipe(tmp_path_factory):
    import ovgenai

    folder = tmp_path_factory.mktemp("smolvlm-real") / "package"
    ovgenai.export_model(MODEL, folder, weights="f32")
    yield ovgenai.VLMPipeline(folder, "CPU", precision="f32")
    # A gigabyte each, in memory and on disk.
    reference.load.cache_clear()
    shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.parametrize(
    ("prompt", "sizes", "detail", "processor_options", "tiles"),
    [
        pytest.param("Describe the shapes.", [(900, 200)], "reference", {}, 4 + 1, id="reference"),
        pytest.param("What color is the circle?", [(600, 400)], "auto", {"size": {"longest_edge": 512}}, 1, id="auto"),
        pytest.param("What is the capital of France?", [], "auto", {}, 0, id="no-picture"),
    ],
)
def test_greedy_tokens(pipe, prompt, sizes, detail, processor_options, tiles):
    images = [picture(*size) for size in sizes]
    answer = reference.greedy(MODEL, prompt, images, 16, **processor_options)
    result = pipe.generate(prompt, images=images, max_new_tokens=16, detail=detail)
    assert result.usage.visual_tokens == answer.visual_tokens == tiles * TILE_TOKENS
    assert result.usage.prompt_tokens == answer.prompt_tokens
    reference.assert_same_tokens(result.token_ids[0], answer)
