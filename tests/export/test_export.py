"""Export: weight formats, bad checkpoints, the export cache and the tokenizer check."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
import transformers
from huggingface_hub import errors
from openvino_tokenizers import convert_tokenizer
from safetensors.numpy import load_file, save_file

import ovgenai
from ovgenai.export.tokenizer import first_difference
from ovgenai.pipelines import exporting
from tests.support.awkward import picture
from tests.support.layouts import edited_json

NORM = "model.text_model.norm.weight"


def edit_tensors(folder, edit):
    tensors = load_file(folder / "model.safetensors")
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


def refusal(folder, **options):
    with pytest.raises(ovgenai.Error) as caught:
        ovgenai.export_model(folder, folder.parent / "out", progress=False, **options)
    assert [path.name for path in folder.parent.iterdir()] == [folder.name]
    return str(caught.value)


@pytest.mark.parametrize(("weights", "share", "error"), [("f16", 0.6, 0.01), ("int8", 0.4, 0.1), ("int4", 0.3, 0.1)])
def test_compressed_weights_are_smaller_and_close(package, vlm, weights, share, error):
    def size(folder):
        return (folder / "openvino_language_model.bin").stat().st_size

    assert size(package("qwen2_vl", weights)) < share * size(package("qwen2_vl"))
    pipe = ovgenai.VLMPipeline(package("qwen2_vl", weights), precision="f32")
    ours, exact = (model.encode_image(picture(90, 60)).embeddings for model in (pipe, vlm("qwen2_vl")))
    assert 0 < np.linalg.norm(ours - exact) < error * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda tensors: tensors.pop(NORM), f"no tensor {NORM}"),
        (lambda tensors: tensors.pop("lm_head.weight"), "no tensor lm_head.weight"),
        (lambda tensors: tensors.update(extra=np.zeros(2, "f")), "does not use, such as extra"),
        (lambda tensors: tensors.update({NORM: np.zeros(2, "f")}), f"{NORM} has the shape [2]"),
        (lambda tensors: tensors.update({NORM: tensors[NORM].astype("i1")}), "already quantised (I8)"),
        (lambda tensors: tensors[NORM].fill(np.nan), "decoder gave values that are not finite"),
    ],
)
def test_bad_tensors_are_named(checkpoint, copied, edit, cause):
    edit_tensors(folder := copied(checkpoint("idefics3")), edit)
    assert cause in refusal(folder)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda config: config.update(quantization_config={"quant_method": "hqq"}), "already quantised (hqq)"),
        (lambda config: config.update(model_type="teapot"), "'teapot'"),
        (lambda config: config["text_config"].update(hidden_act="mish"), "text_config.hidden_act is 'mish'"),
        (lambda config: config["text_config"]["rope_parameters"].update(rope_type="odd"), "rope_type is 'odd'"),
        (lambda config: config["text_config"].update(hidden_size="96"), "hidden_size is '96'"),
    ],
)
def test_bad_settings_are_named(checkpoint, copied, edit, cause):
    with edited_json((folder := copied(checkpoint("idefics3"))) / "config.json") as config:
        edit(config)
    assert cause in refusal(folder)


@pytest.mark.parametrize(
    "name", ["model.safetensors", "preprocessor_config.json", "processor_config.json", "config.json"]
)
def test_cut_and_missing_files_are_named(checkpoint, copied, name):
    path = copied(checkpoint("idefics3", layout="fourth" if name.startswith("pre") else None)) / name
    path.write_bytes(path.read_bytes()[:-20])
    assert name in refusal(path.parent)
    path.unlink()
    assert name in refusal(path.parent)


def test_files_saved_on_windows(checkpoint, copied, vlm):
    folder = copied(checkpoint("idefics3"), "modèle 写真")
    for name in ("config.json", "processor_config.json", "generation_config.json", "chat_template.jinja"):
        (folder / name).write_text((folder / name).read_text("utf-8"), "utf-8-sig", newline="\r\n")
    pipes = ovgenai.VLMPipeline(folder, precision="f32", progress=False), vlm("idefics3")
    ours, clean = (pipe.generate("Hi", picture(40, 30), max_new_tokens=4).token_ids for pipe in pipes)
    assert ours == clean


@pytest.mark.slow
def test_the_cache_exports_once_and_again_after_retraining(checkpoint, copied, monkeypatch):
    folder, exports = copied(checkpoint("idefics3")), Mock(wraps=exporting._export)
    monkeypatch.setattr(exporting, "_export", exports)

    def fingerprint(_=None):
        return exporting.open_package(folder, {}, progress=False).fingerprint

    with ThreadPoolExecutor(2) as pool:
        [first] = set(pool.map(fingerprint, range(3)))
    assert exports.call_count == 1

    shutil.copystat(folder / "model.safetensors", folder / "config.json")
    assert fingerprint() == first
    edit_tensors(folder, lambda tensors: tensors[NORM].fill(2))
    shutil.copystat(folder / "config.json", folder / "model.safetensors")  # the same size and modification time
    assert fingerprint() != first


@pytest.mark.slow
def test_a_damaged_cache_entry_is_exported_again(checkpoint, copied):
    folder = copied(checkpoint("idefics3"))
    first = exporting.open_package(folder, {}, progress=False)
    (first.folder / "ovgenai.json").write_bytes(b"{")
    assert exporting.open_package(folder, {}, progress=False).fingerprint == first.fingerprint


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (errors.GatedRepoError("refused", response=Mock()), "gated model. Accept its terms"),
        (errors.RepositoryNotFoundError("refused", response=Mock()), "neither a folder nor a model"),
        (errors.LocalEntryNotFoundError("refused"), "offline"),
    ],
)
def test_hub_errors_give_a_remedy(monkeypatch, tmp_path, error, remedy):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", Mock(side_effect=error))
    with pytest.raises(ovgenai.ModelError, match=remedy):
        ovgenai.export_model("owner/name", tmp_path / "out")


def test_the_tokenizer_check_tells_a_wrong_graph_from_a_right_one(checkpoint, package):
    ours, other = (transformers.AutoTokenizer.from_pretrained(checkpoint(name)) for name in ("idefics3", "qwen2_vl"))
    graphs = convert_tokenizer(ours, with_detokenizer=True)
    assert first_difference(ours, *graphs) is None
    assert "encode" in first_difference(other, *graphs)
    assert (package("idefics3") / "openvino_detokenizer.xml").exists()
