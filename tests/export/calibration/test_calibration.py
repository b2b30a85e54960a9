"""Calibrated quantisation (AWQ, int8 activations), the errors that an export reports, and `weights="auto"`."""

import json
import re
import warnings
from unittest.mock import Mock

import numpy as np
import openvino as ov
import pytest
import torch
from openvino._offline_transformations import paged_attention_transformation
from PIL import Image
from safetensors.numpy import load_file, save_file

import ovgenai
from ovgenai.export import report
from ovgenai.export.calibration import data as calibration_data
from ovgenai.graphs.quantize import Matrix, WeightFormat, store
from ovgenai.graphs.surgery import tensors, upstream
from ovgenai.pipelines import exporting
from ovgenai.runtime.packages.inspection import count_fusions
from tests.graphs.test_quantize import EXACT, stored
from tests.support import reference
from tests.support.awkward import picture

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Quantising changed the output")]

WORDS = re.findall(r"\w+", "the a red blue small dog cat house tree is sees near under what where how many two and why")
SPIKED = "model.layers.0.mlp.down_proj.weight"


def sentences(seed, count):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(4, 16))) + "?" for _ in range(count)]


def manifest(folder):
    return json.loads((folder / "ovgenai.json").read_bytes())


def export(source, target, **options):
    return ovgenai.export_model(source, target, progress=False, **options)


def graph(folder, name="model"):
    return ov.Core().read_model(folder / f"openvino_{name}.xml")


def logit_errors(source, folder, prompts):
    """The mean KL divergence from transformers' logits, and how often the likeliest token is the same."""
    model, tokenizer = reference.load(source)
    request = ov.Core().compile_model(graph(folder), "CPU", EXACT | {"KV_CACHE_PRECISION": "f32"})
    exact, ours = [], []
    for prompt in prompts:
        messages = [{"role": "user", "content": prompt}]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="np").input_ids
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
        ours.append(torch.tensor(request.create_infer_request().infer(feed | {"beam_idx": np.int32([0])})[0][0, -64:]))
        exact.append(model(torch.tensor(ids)).logits[0, -64:].detach())
    exact, ours = (torch.cat(logits).log_softmax(1) for logits in (exact, ours))
    divergence = torch.nn.functional.kl_div(ours, exact, reduction="batchmean", log_target=True)
    return float(divergence), float((exact.argmax(1) == ours.argmax(1)).float().mean())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("données")
    for index, size in enumerate([(120, 90), (70, 130), (64, 64), (150, 60)] * 3):
        Image.fromarray(np.rot90(np.roll(picture(*size), index, 2), index // 3)).save(folder / f"{index}.PNG")
    (folder / "prompts.txt").write_text("\n\n".join(sentences(0, 48)), "utf-8-sig", newline="\r\n")
    for ignored in ("labels.csv", "._0.PNG"):
        (folder / ignored).write_bytes(b"\xff")
    return folder


@pytest.fixture(scope="module")
def calibrated(checkpoint, data, tmp_path_factory):
    return export(checkpoint("qwen2"), tmp_path_factory.mktemp("int4") / "out", weights="int4", calibrate=data)


@pytest.fixture
def spiked(checkpoint, copied):
    """One matrix has a weight in each row that is hundreds of times the others."""
    weights = load_file(path := copied(checkpoint("qwen2")) / "model.safetensors")
    weights[SPIKED][:, 0] = 20
    save_file(weights, path)
    return path.parent


def test_calibrated_int4_is_closer_on_held_out_prompts(checkpoint, package, calibrated):
    ours, plain = (
        logit_errors(checkpoint("qwen2"), folder, sentences(1, 16))[0]
        for folder in (calibrated, package("qwen2", "int4"))
    )
    assert ours < plain


def test_the_reported_logit_error_is_that_against_transformers(checkpoint, package, calibrated):
    figures = manifest(calibrated)["components"]["model"]
    divergence, agreement = logit_errors(checkpoint("qwen2"), calibrated, sentences(0, 48))
    assert figures["kl_divergence"] == pytest.approx(divergence, rel=0.01)
    assert figures["top1_agreement"] == pytest.approx(agreement, abs=0.005)
    plain, _ = logit_errors(checkpoint("qwen2"), package("qwen2", "int4"), sentences(0, 48))
    assert figures["uncalibrated_kl_divergence"] == pytest.approx(plain, rel=0.01)


def test_calibration_keeps_the_decoders_fusions_and_paged_attention(package, calibrated, cli):
    def form(decoder):
        nodes = decoder.get_ordered_ops()
        return (
            count_fusions(ov.Core().compile_model(decoder, "CPU", EXACT)),
            {name for name in tensors(decoder) if "hidden_state" in name},
            {
                node.friendly_name
                for node in nodes
                if node.get_type_name() == "MatMul" and "MatMul" not in node.friendly_name
            },
            sum(node.get_type_name() == "Constant" and node.get_element_type() == ov.Type.u4 for node in nodes),
        )

    decoder = graph(calibrated)
    assert form(decoder) == form(graph(package("qwen2", "int4")))
    paged_attention_transformation(decoder)
    assert sum(node.get_type_name() == "PagedAttentionExtension" for node in decoder.get_ordered_ops()) == 2
    assert "model: int4 with AWQ and scale estimation" in cli("inspect", calibrated)[1]


def test_a_calibrated_export_is_reproducible_and_keeps_stdout_clean(checkpoint, data, calibrated, tmp_path, capfd):
    again = ovgenai.export_model(checkpoint("qwen2"), tmp_path / "out", weights="int4", calibrate=data)
    out, err = capfd.readouterr()
    assert not out
    assert re.search(r"^model: int4 with AWQ.*top-1 agreement .*KL divergence", err, re.MULTILINE)
    assert manifest(again) == manifest(calibrated)
    assert {path.name for path in again.iterdir()} == {"ovgenai.json", *manifest(again)["files"]}


@pytest.mark.parametrize(
    ("name", "options"), [("idefics3", {"weights": "int8"}), ("qwen2_5_vl", {"weights": "int4", "stages": 2})]
)
def test_the_calibrated_encoder_has_int8_activations(checkpoint, vlm, data, tmp_path, name, options):
    folder = export(checkpoint(name), tmp_path / "out", calibrate=data, **options)
    running = ov.Core().compile_model(graph(folder, "vision_model"), "CPU", EXACT).get_runtime_model()
    layers = [
        (node.get_input_partial_shape(0)[-1].get_length(), node.get_output_partial_shape(0)[-1].get_length(), node)
        for node in running.get_ordered_ops()
        if node.get_rt_info()["layerType"].astype(str) == "FullyConnected"
    ]
    rounded = {False: [], True: []}
    for inputs, outputs, node in layers[1:]:  # the first embeds the patches
        rounded[inputs > outputs].append(node.get_input_element_type(0) in (ov.Type.u8, ov.Type.i8))
        assert node.get_input_element_type(1) in (ov.Type.u8, ov.Type.i8)
    assert len(layers) > 12
    assert (set(rounded[False]), set(rounded[True])) == ({True}, {False})  # narrowing layers keep their inputs
    rounding = [node for node in graph(folder, "vision_model").get_ops() if node.get_type_name() == "FakeQuantize"]
    for node in rounding:  # positions must not be among what is rounded
        assert any("patch_embed" in item.friendly_name for item in upstream([node]))
    figures = manifest(folder)["components"]["vision_model"]
    assert figures["weights"] == "int8 with int8 activations"
    assert manifest(folder)["calibration"].items() > {"pictures": 12, "passages": 48}.items()
    exact = vlm(name).encode_image(held_out := picture(100, 140)[::-1]).embeddings
    for preprocess in ("fused", "host"):
        pipe = ovgenai.VLMPipeline(folder, precision="f32", preprocess=preprocess)
        error = np.linalg.norm(pipe.encode_image(held_out).embeddings - exact) / np.linalg.norm(exact)
        assert figures["output_error"] / 2 < error < min(2 * figures["output_error"], 0.15)
        assert len(pipe.generate("What is it?", held_out, max_new_tokens=3, ignore_eos=True).token_ids[0]) == 3


def test_auto_falls_back_to_f16_on_a_large_output_error(checkpoint, data, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "LARGE_OUTPUT_ERROR", 0.002)
    components = manifest(export(checkpoint("idefics3"), tmp_path / "out", calibrate=data))["components"]
    assert [figures["weights"] for figures in components.values()] == ["f16", "f16", "int8"]
    assert 0 < components["vision_model"]["output_error"] < 0.002


def test_a_large_kl_divergence_warns(checkpoint, data, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "LARGE_DIVERGENCE", 1e-7)
    with pytest.warns(UserWarning, match="changed the output a lot.*model: int8.*KL divergence"):
        export(checkpoint("gpt2"), tmp_path / "out", weights="int8", calibrate=data)


def test_changed_calibration_data_invalidates_the_export_cache(checkpoint, data, copied, monkeypatch):
    folder, exports = copied(data), Mock(wraps=exporting._export)
    monkeypatch.setattr(exporting, "_export", exports)

    def passages():
        found = exporting.open_package(checkpoint("qwen2"), {"calibrate": folder}, precision="f32", progress=False)
        return manifest(found.folder)["calibration"]["passages"]

    assert (passages(), passages(), exports.call_count) == (48, 48, 1)
    (folder / "more.txt").write_text("And one more.", "utf-8")
    assert passages() == 49


@pytest.mark.parametrize("kind", ["f16", "int8", "int4"])
def test_the_sampled_weight_error_is_near_the_whole_matrixs(kind):
    values = np.random.default_rng(0).standard_t(6, (2500, 512)).astype(np.float32)
    error = store(Matrix("w", values.shape, values.__getitem__), WeightFormat(kind)).error
    whole = np.linalg.norm(stored(values, WeightFormat(kind)) - values) / np.linalg.norm(values)
    assert report.Report.of_rounding(kind, [error]).figures["weight_error"] == pytest.approx(whole, rel=0.1)


def test_ordinary_weights_are_reported_without_a_warning(checkpoint, package, tmp_path, capsys):
    with warnings.catch_warnings(action="error", category=UserWarning):
        folder = ovgenai.export_model(checkpoint("idefics3"), tmp_path / "auto")
        export(checkpoint("qwen2"), tmp_path / "int4", weights="int4")
    assert len(re.findall(r"^\w+: int8, weight error 0\.\d\d%$", capsys.readouterr().err, re.MULTILINE)) == 3
    assert manifest(folder)["files"] == manifest(package("idefics3", "int8"))["files"]


def test_outliers_in_large_int4_groups_warn(spiked, tmp_path, cli):
    code, _, err = cli("export", spiked, tmp_path / "out", "--weights", "int4", "--group-size", "-1")
    assert code == 0
    assert re.search(f"warning: Rounding harms 1 of .*{SPIKED}.*--group-size", err)


def test_auto_keeps_only_the_matrix_with_outliers_in_f16(spiked, tmp_path):
    with pytest.warns(UserWarning, match=f"{SPIKED}.*--weights auto"):
        narrow = export(spiked, tmp_path / "int8", weights="int8")
    with warnings.catch_warnings(action="error", category=UserWarning):
        auto = export(spiked, tmp_path / "auto")
    figures = manifest(auto)["components"]["model"]
    assert (figures["weights"], figures["kept_in_f16"]) == ("int8 with 1 of 16 matrices in f16", [SPIKED])
    ours, plain = (logit_errors(spiked, folder, sentences(1, 4))[0] for folder in (auto, narrow))
    assert ours < plain


@pytest.mark.parametrize(
    ("name", "files", "options", "cause"),
    [
        ("qwen2", None, [], "is no folder"),
        ("qwen2", {"notes.md": b"text", "blank.txt": b" \n"}, [], "no pictures and no text"),
        ("idefics3", {"a.jpg": b"not one"}, [], "a.jpg is empty or not a picture"),
        ("idefics3", {"a.png": 200}, [], "a.png is damaged or cut short"),
        ("idefics3", {"a.txt": b"text"}, [], "has no pictures"),
        ("qwen2", {"a.png": None}, [], "needs .txt files"),
        ("qwen2", {"a.txt": "é".encode("cp1252")}, [], "a.txt is not UTF-8"),
        ("qwen2", {"a.txt": b"text"}, ["--weights", "f16"], "weights is f16"),
        ("qwen2", {"a.txt": b"text"}, ["--frontend", "optimum"], "needs the native front end"),
    ],
)
def test_bad_folders_are_refused_before_the_work(checkpoint, data, tmp_path, cli, name, files, options, cause):
    """A content that is not bytes is where a sound picture is cut."""
    for file, content in (files or {}).items():
        (tmp_path / "data").mkdir(exist_ok=True)
        content = content if isinstance(content, bytes) else (data / "0.PNG").read_bytes()[:content]
        (tmp_path / "data" / file).write_bytes(content)
    code, out, err = cli("export", checkpoint(name), tmp_path / "out", "--calibrate", tmp_path / "data", *options)
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err


def test_a_large_folder_is_sampled_evenly(tmp_path):
    for index in range(64):
        Image.new("RGB", (index + 1, 1)).save(tmp_path / f"{index:02}.png")
    (tmp_path / "book.txt").write_text("word " * 100_000, "utf-8")
    found = calibration_data.CalibrationData.read(tmp_path)
    assert [item.size.width for item in found.pictures] == list(range(1, 64, 2))
    assert (len(found.passages), max(map(len, found.passages))) == (128, 999)
