"""Folders that optimum-intel wrote, opened as they are."""

import inspect
import json
import subprocess
import sys
from functools import partial

import numpy as np
import openvino as ov
import openvino.opset15 as op
import openvino_genai
import pytest

import ovgenai
from ovgenai.families.optimum import adapt_decoder, read_decoder_config
from ovgenai.graphs.surgery import tensors
from ovgenai.runtime.packages.in_memory import package_in_memory
from ovgenai.runtime.packages.optimum_folder import OptimumFolder
from ovgenai.settings import Settings
from tests.support import fourth, kept, layouts, reference, tiny
from tests.support.awkward import picture
from tests.support.families import whisper
from tests.support.layouts import edited_json

pytestmark = pytest.mark.slow
SEEING = ("idefics3", "smolvlm", "qwen2_vl", "qwen2_5_vl")
OPENING = "Here is a long opening that both of the requests share, word for word. "
F32 = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
# In a process of its own: optimum-intel patches transformers for good.
EXPORT = """
import json, sys
from optimum.exporters.openvino import main_export
from optimum.intel import OVConfig
for job in json.loads(sys.argv[1]):
    main_export(**job, ov_config=OVConfig(dtype="fp32"), library_name="transformers")
"""
EXPORTED = ("mistral", "qwen2", "bloom", "idefics3", "smolvlm", "qwen2_vl", "qwen2_5_vl", "whisper")
FOR_GENAI = ("qwen2", "qwen2_vl")


def export_all(checkpoint, tmp_path_factory, root):
    def job(name, output, **options):
        task = "image-text-to-text" if name in tiny.VISION else "text-generation-with-past"
        if name == "whisper":
            task, options["nb_max_frames"] = "automatic-speech-recognition-with-past", 200
        released = layouts.rewrite(checkpoint(name), tmp_path_factory.mktemp(name), "fourth")
        return {"model_name_or_path": str(released), "output": str(root / output), "task": task, **options}

    jobs = [job(name, name, convert_tokenizer=name in FOR_GENAI) for name in EXPORTED]
    jobs.append(job("qwen2", "stateless", stateful=False))
    jobs.append(job("bert", "reranker") | {"task": "text-classification"})
    jobs.append(job("bert-embedder", "embedder") | {"task": "feature-extraction"})
    command = [sys.executable, "-P", "-c", EXPORT, json.dumps(jobs)]
    run = subprocess.run(command, env=fourth.environment(), capture_output=True, check=False)
    assert run.returncode == 0, run.stderr.decode(errors="replace")
    return root


@pytest.fixture(scope="module")
def theirs(checkpoint, tmp_path_factory):
    """The f32 folders that optimum-intel makes under transformers 4, by name, and `stateless`."""
    label = f"optimum-{kept.digest(EXPORT, EXPORTED, FOR_GENAI, inspect.getsource(export_all))}"
    root = kept.copy(label, partial(export_all, checkpoint, tmp_path_factory), tmp_path_factory.mktemp("optimum"))
    return {folder.name: folder for folder in root.iterdir()}


def refusal(folder):
    with pytest.raises(ovgenai.Error) as caught:
        ovgenai.VLMPipeline(folder)
    assert isinstance(caught.value, ValueError)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("name", ["mistral", "bloom"])
def test_text_equals_transformers_also_after_a_reused_prefix(theirs, checkpoint, name):
    pipe = ovgenai.LLMPipeline(theirs[name], precision="f32", prefill_chunk=16)
    for question, reuses in (("What is this?", False), ("And who are you?", True)):
        result = pipe.generate([OPENING + question], max_new_tokens=16)
        reference.assert_same_tokens(result.token_ids[0], reference.greedy(checkpoint(name), OPENING + question))
        assert (result.usage.cached_tokens > 8) == reuses


@pytest.mark.parametrize("preprocess", ["fused", "host"])
@pytest.mark.parametrize("name", SEEING)
def test_pictures_equal_transformers(theirs, checkpoint, name, preprocess):
    pictures = [picture(300, 170), picture(60, 90)]  # the first spans several of Qwen2.5-VL's windows, some partial
    pipe = ovgenai.VLMPipeline(theirs[name], precision="f32", preprocess=preprocess)
    result = pipe.generate("Compare them.", images=pictures, max_new_tokens=16, detail="reference")
    expected = reference.greedy(checkpoint(name), "Compare them.", pictures)
    assert result.usage.prompt_tokens == expected.prompt_tokens
    reference.assert_same_tokens(result.token_ids[0], expected)
    if preprocess == "host":
        rows = pipe.encode_image(pictures[0], detail="reference").embeddings
        np.testing.assert_allclose(rows, reference.image_features(checkpoint(name), pictures[0]), atol=1e-3)


@pytest.mark.parametrize(("name", "masked"), [("idefics3", 0), ("qwen2_vl", 0), ("qwen2_5_vl", 2)])
def test_the_encoder_takes_frames_and_no_mask_spans_the_picture(theirs, name, masked):
    graph = OptimumFolder.wrap(theirs[name]).read_graph(ov.Core(), "vision_model")
    assert [port.any_name for port in graph.inputs] == ["frames", "sizes"]
    assert {"tiles", "pixel_values"} <= tensors(graph).keys()
    attentions = [node for node in graph.get_ordered_ops() if node.get_type_name() == "ScaledDotProductAttention"]
    masks = [node.get_input_partial_shape(3) for node in attentions if node.get_input_size() > 3]
    assert len(attentions) > masked
    assert [str(shape) for shape in masks] == ["[?,1,1,64]"] * masked


def text_script(genai, folder):
    pipe = genai.LLMPipeline(str(folder), "CPU", **F32)
    config = genai.GenerationConfig()
    config.max_new_tokens = 16
    pieces = []
    return pipe.generate("What is this?", config, pieces.append), "".join(pieces)


def picture_script(genai, folder):
    pipe = genai.VLMPipeline(str(folder), "CPU", **F32)
    image = ov.Tensor(np.array(picture(150, 100)))
    return pipe.generate("What is this?", images=[image], max_new_tokens=16).texts


@pytest.mark.parametrize(("script", "name"), [(text_script, "qwen2"), (picture_script, "qwen2_vl")])
def test_a_script_gives_the_same_text_under_openvino_genai(theirs, monkeypatch, script, name):
    ours = script(ovgenai, theirs[name])
    monkeypatch.setenv("VISION_PREPROCESS", "CPP")
    assert ours == script(openvino_genai, theirs[name])
    assert len(ours[0]) > 8


def test_a_folder_opens_untouched_and_without_the_conversion_libraries(theirs):
    def state():
        return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}

    folder = theirs["qwen2_5_vl"]
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'transformers', 'optimum', 'nncf']))\n"
        "import numpy, ovgenai\n"
        "images = [numpy.zeros((60, 60, 3), 'u1')]\n"
        "print(ovgenai.VLMPipeline(sys.argv[1]).generate('Hi', images=images, max_new_tokens=2).usage.visual_tokens)"
    )
    before = state()
    assert subprocess.check_output([sys.executable, "-c", script, folder]).strip() == b"4"
    assert state() == before


def test_graphs_in_memory_need_no_files(theirs, copied):
    folder, graphs = copied(theirs["qwen2_vl"]), {}
    for xml in folder.glob("openvino_*_model.xml"):
        weights = xml.with_suffix(".bin")
        name = xml.stem.removeprefix("openvino_").removesuffix("_model")
        graphs[name] = xml.read_text(encoding="utf-8"), ov.Tensor(np.fromfile(weights, np.uint8))
        xml.unlink()
        weights.unlink()
    package, on_disk = package_in_memory(folder, graphs), OptimumFolder.wrap(theirs["qwen2_vl"])
    assert package.fingerprint == on_disk.fingerprint != OptimumFolder.wrap(theirs["qwen2_5_vl"]).fingerprint
    assert package.read_graph(ov.Core(), "vision_model").output().any_name == "embeddings"


def test_inspect(theirs, cli):
    code, output, _ = cli("inspect", folder := theirs["qwen2_vl"], "--json")
    vision = json.loads(output)["components"]["vision_model"]
    assert (code, vision["weights"], vision["cut_points"]) == (0, "f32", ["tiles", "pixel_values"])
    assert vision["bytes"] == sum(path.stat().st_size for path in folder.glob("openvino_vision*.bin"))


@pytest.mark.parametrize("damage", ["cut short", "missing"])
@pytest.mark.parametrize("name", ["openvino_language_model.bin", "openvino_vision_embeddings_merger_model.xml"])
def test_a_damaged_file_is_named(theirs, copied, name, damage):
    path = copied(theirs["qwen2_vl"]) / name
    if damage == "missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-100])
    assert f"{path} is {damage}" in refusal(path.parent)


def test_a_missing_decoder_is_named(theirs, copied):
    (path := copied(theirs["qwen2"]) / "openvino_model.xml").unlink()
    with pytest.raises(ovgenai.Error, match=r"openvino_model\.xml is missing"):
        OptimumFolder.wrap(path.parent)


def test_a_missing_vocabulary_is_named(theirs, copied):
    (path := copied(theirs["qwen2_vl"]) / "tokenizer.json").unlink()
    assert f"{path} is missing" in refusal(path.parent)


def test_a_stateless_decoder_is_refused(theirs):
    with pytest.raises(ovgenai.Error, match=r"is stateless.*--disable-stateful"):
        ovgenai.LLMPipeline(theirs["stateless"])


def test_another_vision_family_is_sent_to_its_checkpoint(theirs, copied):
    with edited_json((folder := copied(theirs["idefics3"])) / "config.json") as config:
        config["model_type"] = "llava"
    assert "'llava'" in (message := refusal(folder))
    assert "original checkpoint" in message


def test_settings_that_do_not_fit_the_graphs_are_refused(theirs, copied):
    with edited_json((folder := copied(theirs["qwen2_5_vl"])) / "config.json") as config:
        config["vision_config"]["fullatt_block_indexes"] = [0, 1, 2]
    assert "needs the input 'window_attention_mask'" in refusal(folder)


def test_logits_come_first(theirs):
    graph = ov.Core().read_model(theirs["qwen2"] / "openvino_model.xml")
    (logits,) = graph.get_results()
    graph.remove_result(logits)
    graph.add_results([op.result(op.shape_of(graph.input("input_ids"))), logits])
    adapt_decoder(graph, "It")
    assert ["logits" in port.get_names() for port in graph.outputs] == [True, False]


def test_a_recurrent_state_is_refused():
    x = op.parameter([-1, 8, 4], ov.Type.f32)
    state = op.read_value(x, "conv") + x
    graph = ov.Model([op.result(state)], [op.assign(state, "conv")], [x])
    graph.output().get_tensor().set_names({"logits"})
    with pytest.raises(ovgenai.Error, match="recurrent"):
        adapt_decoder(graph, "It")


def test_decoder_config_of_an_architecture_without_a_builder(tmp_path):
    lengths = {"n_positions": 900, "original_max_position_embeddings": 300, "rope_scaling": {"long_factor": [2.0]}}
    facts = read_decoder_config(tmp_path, Settings({"vocab_size": 70, **lengths}, "config.json"))
    assert (facts.context_length, facts.vocab_size, facts.rope_switch, facts.skips_masked) == (900, 70, 300, False)


def test_embedders_and_rerankers_equal_their_checkpoints(theirs, package):
    """As `OpenVINO/bge-base-en-v1.5-int8-ov` and `OpenVINO/bge-reranker-base-int8-ov`."""
    texts, exact = ["a cat", "the lazy dog waits by the river", "one word"], {"precision": "f32"}
    folders = theirs["embedder"], package("bert-embedder")
    traced, native = (ovgenai.TextEmbeddingPipeline(each, **exact).embed_documents(texts) for each in folders)
    np.testing.assert_allclose(traced, native, atol=1e-4)
    folders = theirs["reranker"], package("bert")
    traced, native = (dict(ovgenai.TextRerankPipeline(each, **exact).rerank("What?", texts)) for each in folders)
    assert traced == pytest.approx(native, abs=1e-4)


def test_whisper(checkpoint, theirs):
    pipe = ovgenai.WhisperPipeline(theirs["whisper"], precision="f32")
    for options in ({}, {"num_beams": 3}):
        result = pipe.generate(whisper.CHIRP, word_timestamps=True, **whisper.PLAIN, **options)
        assert result.token_ids[0] == whisper.expected_tokens(checkpoint("whisper"), **options)
        assert "".join(word.word for word in result.words) == result.texts[0]
