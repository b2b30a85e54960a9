"""The optimum front end. It runs under transformers 4, on checkpoints that 5 saved and gives the reference for."""

import json
import os
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import openvino as ov
import pytest
import transformers
from tokenizers import Tokenizer

import ovgenai
from ovgenai.export.frontends import optimum
from ovgenai.export.frontends.tracing import missed_range
from ovgenai.export.tokenizer import converting_tokenizer
from ovgenai.export.worker import run_worker
from ovgenai.families.registry import NATIVE
from tests.support import fourth, reference, vocabularies
from tests.support.awkward import picture
from tests.support.layouts import edited_json

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def workers_have_the_extra(monkeypatch):
    """An export's processes get this one's path. Importing optimum-intel takes long, so they are forked."""
    if hasattr(os, "fork"):
        monkeypatch.setattr(optimum, "run_worker", fourth.run_worker)
    monkeypatch.setattr(sys, "path", [str(fourth.folder()), *sys.path])
    yield
    sys.modules.pop("optimum", None)  # looking for optimum.intel imported it, and later tests would think it installed
    assert transformers.__version__.startswith("5.")


@pytest.fixture(autouse=True)
def leaves_no_scratch(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path_factory.mktemp("scratch")))
    yield
    assert not list(scratch.glob("ovgenai-*"))


def refusal(folder, **options):
    with pytest.raises(ovgenai.Error) as caught:
        ovgenai.export_model(folder, folder.parent / "out", progress=False, **options)
    assert [path.name for path in folder.parent.iterdir()] == [folder.name]
    assert isinstance(caught.value, ValueError)
    return str(caught.value)


def matrices(path):
    """The type and shape of each large constant."""
    constants = [node for node in ov.Core().read_model(path).get_ops() if node.get_type_name() == "Constant"]
    return {(x.get_element_type().get_type_name(), tuple(x.shape)) for x in constants if np.prod(x.shape) > 4000}


def test_an_architecture_without_a_builder_equals_transformers(checkpoint, tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(optimum, "run_worker", run_worker)  # a fresh process, as for a user
    source = checkpoint("gpt_neox")
    capfd.readouterr()
    folder = ovgenai.export_model(source, tmp_path / "out", weights="f32", progress=False)
    assert capfd.readouterr() == ("", "")
    assert json.loads((folder / "ovgenai.json").read_bytes())["frontend"] == "optimum"
    result = ovgenai.LLMPipeline(folder, precision="f32").generate(["What is this?"], max_new_tokens=16)
    reference.assert_same_tokens(result.token_ids[0], reference.greedy(checkpoint("gpt_neox"), "What is this?"))


@pytest.mark.parametrize(
    ("options", "kind", "shapes"),
    [
        ({"weights": "int8"}, "i8", {(160, 96), (96, 160)}),
        ({"weights": "int4"}, "u4", {(160, 3, 32), (96, 5, 32)}),  # 128 divides neither width
        ({"weights": "int4", "symmetric": True, "group_size": -1}, "i4", {(160, 96), (96, 160)}),
    ],
)
def test_weights_are_compressed(checkpoint, tmp_path, options, kind, shapes):
    folder = ovgenai.export_model(checkpoint("gpt_neox"), tmp_path / "out", progress=False, **options)
    found = matrices(folder / "openvino_model.xml")
    assert {(kind, shape) for shape in shapes} <= found
    assert {name for name, _ in found} == {kind, "i8"}


def test_a_vision_model_is_fused_compressed_and_close(checkpoint, tmp_path):
    folder = ovgenai.export_model(checkpoint("qwen2_5_vl"), tmp_path / "out", frontend="optimum", progress=False)
    assert ("i8", (192, 64)) in matrices(folder / "openvino_vision_model.xml")
    rows = ovgenai.VLMPipeline(folder, precision="f32").encode_image(picture(300, 170)).embeddings
    exact = reference.image_features(checkpoint("qwen2_5_vl"), picture(300, 170))
    assert np.linalg.norm(rows - exact) < 0.1 * np.linalg.norm(exact)


@pytest.mark.parametrize("name", ["idefics3", "smolvlm", "qwen2_vl"])
def test_a_vision_model_equals_transformers(checkpoint, tmp_path, name):
    folder = ovgenai.export_model(checkpoint(name), tmp_path / "out", weights="f32", frontend="optimum", progress=False)
    pipe, images = ovgenai.VLMPipeline(folder, precision="f32"), [picture(300, 170)]
    result = pipe.generate("What is this?", images=images, max_new_tokens=16, detail="reference")
    reference.assert_same_tokens(result.token_ids[0], reference.greedy(checkpoint(name), "What is this?", images))


@pytest.mark.parametrize("name", ["idefics3", "qwen2", "gemma3", "whisper"])
def test_a_tokenizer_saved_by_transformers_5_opens_under_4(checkpoint, package, tmp_path, name):
    with converting_tokenizer(checkpoint(name), tmp_path):
        pass
    under_4, under_5 = (Tokenizer.from_file(str(folder / "tokenizer.json")) for folder in (tmp_path, package(name)))
    assert repr(under_4.get_added_tokens_decoder()) == repr(under_5.get_added_tokens_decoder())
    assert all(under_4.encode(text).ids == under_5.encode(text).ids for text in vocabularies.SENTENCES)
    assert (tmp_path / "openvino_tokenizer.xml").exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "teapot"}, "'teapot', which neither ovgenai nor optimum-intel knows"),
        ({"model_type": "teapot"}, f"The native families are {NATIVE}"),
        ({"model_type": "gemma3n_text"}, 'pip install "transformers>=5.0'),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5.0}}}, "rope_parameters differs by layer"),
        ({"model_type": "mamba"}, "'mamba', whose recurrent layers"),
        ({"model_type": "paligemma", "vision_config": {}}, "'paligemma', a multimodal or encoder-decoder model"),
        ({"model_type": "t5", "is_encoder_decoder": True}, "'t5', a multimodal or encoder-decoder model"),
    ],
)
def test_unsupported_architectures_are_named(checkpoint, copied, settings, cause):
    with edited_json((folder := copied(checkpoint("gpt_neox"))) / "config.json") as config:
        config.update(settings)
    assert cause in refusal(folder)


def test_without_optimum_the_error_says_what_to_install(checkpoint, copied, monkeypatch):
    monkeypatch.setitem(sys.modules, "optimum", None)
    message = refusal(copied(checkpoint("gpt_neox")))
    assert all(part in message for part in ("'gpt_neox'", "qwen2_vl", "llama", 'pip install "ovgenai[optimum]"'))


def test_native_options_are_refused(checkpoint, copied):
    folder = copied(checkpoint("gpt_neox"))
    assert "stages is 2" in refusal(folder, stages=2)


@pytest.mark.parametrize(
    ("installed", "fits"), [("4.56.2", False), ("4.57.6", True), ("5.0.0", True), ("5.5.4", False)]
)
def test_the_supported_range_of_transformers_versions(installed, fits):
    recipe = SimpleNamespace(MIN_TRANSFORMERS_VERSION="4.57", MAX_TRANSFORMERS_VERSION="5.0")
    assert missed_range(recipe, installed) == (None if fits else ">=4.57,<=5.0")
