"""API compatibility with openvino.genai: one script runs under both libraries on our package."""

import numpy as np
import openvino as ov
import openvino_genai
import pytest

import ovgenai
from tests.support.awkward import picture
from tests.support.paths import PHOTO

F32 = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}


def script(genai, folder):
    pipe = genai.LLMPipeline(str(folder), "CPU", **F32)
    config = genai.GenerationConfig()
    config.max_new_tokens = 8
    yield pipe.generate("What is this?", config)
    yield pipe("Hello", max_new_tokens=5, apply_chat_template=False, repetition_penalty=1.5)

    batch = pipe.generate(["One", "And two"], config)
    yield batch.texts, [reason.name for reason in batch.finish_reasons], batch.perf_metrics.get_num_generated_tokens()

    tokenizer = pipe.get_tokenizer()
    encoded = tokenizer.encode("What is this?")
    yield encoded.input_ids.data.tolist(), pipe.generate(encoded, config).tokens, tokenizer.get_eos_token_id()

    class Collector(genai.StreamerBase):
        def __init__(self):
            super().__init__()
            self.tokens = []

        def write(self, token):
            self.tokens += token if isinstance(token, list) else [token]
            return genai.StreamingStatus.RUNNING

        def end(self):
            self.at_end = list(self.tokens)

    pipe.generate("Hi", config, collector := Collector())
    yield collector.at_end

    history = genai.ChatHistory([{"role": "system", "content": "Be brief."}])
    history.append({"role": "user", "content": "Why?"})
    yield pipe.generate(history, config).texts, tokenizer.apply_chat_template(history, add_generation_prompt=True)

    beams = {"num_beams": 4, "num_beam_groups": 2, "diversity_penalty": 1.0, "num_return_sequences": 4}
    yield sorted(pipe.generate(encoded, max_new_tokens=5, **beams).tokens)


def test_the_same_script_gives_the_same_results(package):
    for ours, theirs in zip(script(ovgenai, package("qwen2")), script(openvino_genai, package("qwen2")), strict=True):
        assert ours == theirs


def test_every_field_of_their_config_is_known_with_their_default():
    theirs, ours = openvino_genai.GenerationConfig(), ovgenai.GenerationConfig()
    for name in dir(theirs):
        value = getattr(theirs, name)
        if not name.startswith("_") and not callable(value):
            assert str(getattr(ours, name, value)) == str(value), name
            setattr(ours, name, value)


def test_a_given_config_replaces_the_pipelines(package):
    pipe = ovgenai.LLMPipeline(package("llama"), "CPU", {"precision": "f32"})
    config = pipe.get_generation_config()
    config.max_new_tokens = 3
    pipe.set_generation_config(config)
    calls = ({}, {"max_new_tokens": 4}, {"generation_config": ovgenai.GenerationConfig(max_length=99)})
    usages = [pipe.generate(["Hi"], **options).usage for options in calls]
    assert [usage.completion_tokens for usage in usages] == [3, 4, 99 - usages[0].prompt_tokens]


def test_models_from_memory(package, copied, llm, vlm):
    def take(path):
        xml, weights = path.read_text("utf-8"), ov.Tensor(np.fromfile(path.with_suffix(".bin"), np.uint8))
        path.unlink()
        path.with_suffix(".bin").unlink()
        return xml, weights

    folder = copied(package("llama"), "text")
    pipe = ovgenai.LLMPipeline(*take(folder / "openvino_model.xml"), ovgenai.Tokenizer(folder), "CPU", precision="f32")
    assert pipe.generate("Hi", max_new_tokens=6) == llm("llama").generate("Hi", max_new_tokens=6)

    folder = copied(package("qwen2_vl"), "vision")
    graphs = {name: take(folder / f"openvino_{name}_model.xml") for name in ("vision", "language", "text_embeddings")}
    pipes = ovgenai.VLMPipeline(graphs, ovgenai.Tokenizer(folder), folder, "CPU", precision="f32"), vlm("qwen2_vl")
    ours, expected = (pipe.generate("Hi", image=ov.Tensor(picture(60, 40)), max_new_tokens=6).texts for pipe in pipes)
    assert ours == expected


def test_metrics_add_up(llm):
    first, second = (llm("llama").generate(["Hi"], max_new_tokens=count).perf_metrics for count in (3, 5))
    both = first + second
    assert (both.get_num_generated_tokens(), len(both.raw_metrics.m_durations)) == (8, 6)
    assert both.get_throughput().mean == pytest.approx(1000 / both.get_tpot().mean)
    assert 0 < both.get_inference_duration().mean < both.get_generate_duration().mean


def test_a_text_model_refuses_pictures(cli, package):
    code, _, err = cli("run", package("llama"), "Hi", "--image", PHOTO)
    assert (code, "text model" in err) == (2, True)
