"""Pipeline parallelism: a decoder split into stages matches the whole decoder."""

import numpy as np
import pytest

import ovgenai
from ovgenai.graphs.surgery import split_decoder, tensors
from ovgenai.package.manifest import TEXT_DECODER, Package
from ovgenai.runtime.packages.inspection import count_fusions
from tests.support import reference

PROMPT = "Tell me about the sea, the ships on it, and the people who sail them."
PICTURE = np.random.default_rng(0).integers(0, 256, (84, 112, 3), np.uint8)
DEEP = {"num_hidden_layers": 5}


@pytest.fixture(scope="module")
def text(checkpoint):
    """Three stages of a model whose window is shorter than the prompt."""
    return ovgenai.VLMPipeline(checkpoint("mistral", **DEEP), precision="f32", stages=3, progress=False)


@pytest.fixture(scope="module")
def whole(package):
    return ovgenai.VLMPipeline(package("mistral", **DEEP), precision="f32", prefix_cache=0)


def test_stages_equal_transformers(text, checkpoint):
    expected = reference.greedy(checkpoint("mistral", **DEEP), PROMPT)
    reference.assert_same_tokens(text.generate(PROMPT, max_new_tokens=16).token_ids[0], expected)


def test_beams_equal_the_whole_decoder(text, whole):
    ours, expected = (p.generate(PROMPT, max_new_tokens=12, num_beams=3, num_return_sequences=3) for p in (text, whole))
    assert ours.token_ids == expected.token_ids
    np.testing.assert_allclose(ours.scores, expected.scores, atol=1e-4)


def test_prefix_caching_works_across_stages(text, whole):
    text.generate(PROMPT, max_new_tokens=4)
    for edited in (PROMPT + " And the fish.", "Tell me more."):  # the first masks the cache's end, the second cuts it
        result = text.generate(edited, max_new_tokens=12)
        assert result.usage.cached_tokens > 0
        assert result.token_ids == whole.generate(edited, max_new_tokens=12).token_ids


def test_every_stage_has_its_fused_nodes(text):
    for stage, layers, final_norm in zip(text._model.stages, (2, 2, 1), (0, 0, 1), strict=True):
        fused = count_fusions(stage.compiled)
        assert (fused["ScaledDotProductAttention"], fused["RoPE"]) == (layers, 2 * layers)
        assert fused["RMS"] == 2 * layers + final_norm


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_an_interruption_between_stages_leaves_clean_requests(text, whole, monkeypatch, error):
    def fail(*_):
        raise error

    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(text._model.stages[1], "infer", fail)
        text.generate("Something else", max_new_tokens=4)
    for stage in text._model.stages:
        assert stage._idle
        assert not any(state.state.size for request in stage._idle for state in request.query_state())
    ours, expected = (p.generate("Why?", max_new_tokens=8, apply_chat_template=False) for p in (text, whole))
    assert ours.token_ids == expected.token_ids


def test_stages_with_pictures_and_their_own_settings(checkpoint, vlm):
    overlay = {"decoder": {"threads": 1}, "decoder.1": {"properties": {"PERF_COUNT": True}}}
    names = ["hidden_states.1", "last_hidden_state"]
    split = ovgenai.VLMPipeline(
        checkpoint("qwen2_vl"), precision="f32", stages=2, overlay=overlay, extra_outputs=names, progress=False
    )
    stages = [stage.compiled for stage in split._model.stages]
    assert [stage.get_property("INFERENCE_NUM_THREADS") for stage in stages] == [1, 1]
    assert [stage.get_property("PERF_COUNT") for stage in stages] == ["NO", "YES"]
    with pytest.raises(ovgenai.InputError, match="extra_outputs are for a single sequence"):
        split.generate(PROMPT, num_beams=2)
    for _ in range(2):
        ours, expected = (
            pipe.generate(PROMPT, images=[PICTURE], max_new_tokens=10)
            for pipe in (split, vlm("qwen2_vl", extra_outputs=names))
        )
        assert ours.token_ids == expected.token_ids
        for name in names:
            np.testing.assert_allclose(ours.extra_outputs[name], expected.extra_outputs[name], atol=1e-4)
    assert ours.usage.cached_tokens == ours.usage.prompt_tokens - 1


def test_more_stages_than_layers(cli, checkpoint, tmp_path):
    code, _, error = cli("export", checkpoint("mistral", **DEEP), tmp_path / "out", "--stages", 6)
    assert code == 2
    assert "stages is 6, but the decoder has 5 layers" in error
    assert not (tmp_path / "out").exists()


def test_a_graph_without_named_layers(whole, package):
    graph = Package.open(package("mistral", **DEEP)).read_graph(whole._model.compiler.core, TEXT_DECODER)
    tensors(graph)["hidden_states.1"].get_tensor().set_names(set())
    with pytest.raises(ovgenai.Error, match=r"no hidden_states\.N tensors"):
        split_decoder(TEXT_DECODER, graph, 2)
