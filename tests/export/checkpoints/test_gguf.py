"""GGUF files against the checkpoints that llama.cpp converted them from, and against the `gguf` package's values."""

import re
from pathlib import Path

import gguf
import numpy as np
import openvino as ov
import pytest
from tokenizers import Tokenizer

import ovgenai
from ovgenai.export.checkpoints import source
from ovgenai.export.checkpoints.gguf.header import Header
from ovgenai.export.checkpoints.gguf.tensors import integers
from ovgenai.export.checkpoints.gguf.tokenizer import generation_config, read_tokenizer
from ovgenai.graphs.matrices import Matrix
from ovgenai.graphs.ops import parameter
from ovgenai.graphs.quantize import WeightFormat, store
from ovgenai.runtime.packages.inspection import count_fusions
from ovgenai.settings import Settings
from tests.families.text.test_parity import IDS, PROMPT, assert_continues_as_reference, load
from tests.support import ggufs, kept, reference, tiny

_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 8192}
MODELS = {name: (name, {}) for name in ("llama", "qwen2", "qwen3", "qwen3_moe", "granite", "granitemoe", "smollm3")}
MODELS |= {name: (name, {}) for name in ("ministral3", "lfm2", "qwen3_5_text", "gemma4_text")}
MODELS |= {
    "llama3": (
        "llama",
        {"rope_theta": 5e5, "rope_scaling": _LLAMA3 | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}},
    ),
    "phi3": ("phi3", tiny.LONGROPE | {"layout": "fourth"}),
    "gemma3": ("gemma3_text", {"query_pre_attn_scalar": 32, "sliding_window_pattern": 6, "num_hidden_layers": 6}),
    "gemma4-moe": ("gemma4-moe_text", {}),
    "qwen3_5_moe": ("qwen3_5_moe_text", {}),
}
EXACT = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q4_K", "Q5_K", "Q6_K"]
SCALES_AT = {"Q2_K": [80, 82], "Q6_K": [208], "Q4_0": [0], "Q5_0": [0], "Q8_0": [0]}


@pytest.fixture(scope="module")
def converted(checkpoint, tmp_path_factory):
    def pairs(folder):
        return {key: (checkpoint(name, **changes), folder / f"{key}.gguf") for key, (name, changes) in MODELS.items()}

    def fill(folder):
        ggufs.convert(*pairs(folder).values())
        return folder

    label = f"gguf-{kept.digest(repr(MODELS), ggufs.llama_cpp())}"
    return pairs(kept.copy(label, fill, tmp_path_factory.mktemp("gguf")))


def rewritten(file, target, quantise=None, split=0, **changes):
    reader = gguf.GGUFReader(file)
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents(), split_max_tensors=split)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF."):
            writer.add_key_value(
                key, changes.get(key, field.contents()), field.types[0], field.types[-1] if field.types[1:] else None
            )
    for tensor in reader.tensors:
        kind = (
            quantise
            if quantise and tensor.data.ndim > 1 and not re.search("gate_inp|conv", tensor.name)
            else tensor.tensor_type
        )
        writer.add_tensor(tensor.name, gguf.quantize(np.array(tensor.data), kind), raw_dtype=kind)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    return target


@pytest.mark.parametrize("name", EXACT)
def test_the_graph_has_the_files_own_values(name):
    kind, random = gguf.GGMLQuantizationType[name], np.random.default_rng(0)
    count, size = gguf.GGML_QUANT_SIZES[kind]
    data = random.integers(0, 256, (32 * 512 // count, size), np.uint8)
    for start in SCALES_AT.get(name, [0, 2]):
        scales = (random.normal(0, 0.01, (len(data), 1)) * (random.random((len(data), 1)) > 0.1)).astype(np.float16)
        data[:, start : start + 2] = scales.view(np.uint8)
    data = data.reshape(32, -1)
    stored = store(Matrix(name, (32, 512), None, lambda rows: integers(data[rows], kind)), WeightFormat("int8"))
    x = parameter("x", [-1, 512], "f32")
    graph = ov.Model([ov.opset15.matmul(x, stored(), False, True)], [x])
    layer = ov.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0})
    expected = gguf.dequantize(data, kind)
    np.testing.assert_allclose(layer(np.eye(512, dtype=np.float32))[0].T, expected, atol=1e-6 * abs(expected).max())
    assert count_fusions(layer) == {"FullyConnectedCompressed": 1}
    # With the device's defaults, which may round the activations.
    rows = random.normal(size=(3, 512)).astype(np.float32)
    error = ov.compile_model(graph, "CPU")(rows)[0] - rows @ expected.T
    assert np.linalg.norm(error) < 0.03 * np.linalg.norm(rows @ expected.T)


@pytest.mark.slow
@pytest.mark.parametrize("key", MODELS)
def test_a_converted_file_equals_its_checkpoint(converted, tmp_path, key):
    folder, file = converted[key]
    pipe = load(ovgenai.export_model(file, tmp_path, weights="f32", progress=False))
    if key.startswith("gemma"):  # the converter drops the rows that pad the vocabulary, and so changes the scores
        answer, _ = reference.uncached(folder, IDS[:40], 12)
        assert pipe.generate(ov.Tensor(np.array([IDS[:40]])), max_new_tokens=12).token_ids[0] == answer.tokens
    else:
        assert_continues_as_reference(pipe, folder, IDS[:40])


@pytest.mark.slow
@pytest.mark.parametrize("key", ["llama", "qwen3"])
def test_the_vocabulary_and_the_chat_template_come_from_the_file(converted, cli, key):
    folder, file = converted[key]
    answer = reference.greedy(folder, PROMPT, (), 8)
    status, out, _ = cli("run", file, PROMPT, "--precision", "f32", "--max-new-tokens", 8)
    assert (status, out.strip()) == (0, answer.text.strip())


@pytest.mark.slow
@pytest.mark.parametrize("key", ["granitemoe", "qwen3_5_text"])
def test_a_quantised_file_in_shards_keeps_its_integers(converted, tmp_path, key):
    rewritten(converted[key][1], tmp_path / "a.gguf", gguf.GGMLQuantizationType.Q4_0, split=20)
    first, *others = sorted(tmp_path.glob("a-*.gguf"))
    kept, wide = (
        ovgenai.export_model(first, tmp_path / form, weights=form, progress=False) for form in ("auto", "f32")
    )
    ours, exact = (load(each).generate([PROMPT], max_new_tokens=8, logprobs=1) for each in (kept, wide))
    assert others
    assert (ours.token_ids, ours.scores) == (exact.token_ids, pytest.approx(exact.scores, abs=0.01))
    assert (kept / "openvino_model.bin").stat().st_size < (wide / "openvino_model.bin").stat().st_size / 4
    others[-1].unlink()
    with pytest.raises(ovgenai.ModelError, match=f"{others[-1].name} is missing"):
        ovgenai.export_model(first, tmp_path / "again")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama-spm", "phi-3", "refact", "gpt-2"])
def test_released_vocabularies_encode_as_in_llama_cpp(name):
    """Its source has them, with the tokens that it gives for some awkward texts."""
    file = ggufs.llama_cpp() / f"models/ggml-vocab-{name}.gguf"
    tokenizer = Tokenizer.from_str(read_tokenizer(Header.read(file).settings).to_str())
    texts = Path(f"{file}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    expected = [list(map(int, line.split())) for line in Path(f"{file}.out").read_text("utf-8").split("\n")]
    assert [tokenizer.encode(text, add_special_tokens=False).ids for text in texts] == expected
    assert len(texts) > 40


@pytest.mark.slow
def test_an_unknown_vocabulary_is_taken_from_the_base(converted, tmp_path):
    folder, file = converted["llama"]
    file = rewritten(file, tmp_path / "a.gguf", **{"tokenizer.ggml.pre": "teapot"})
    with pytest.warns(UserWarning, match="pre is 'teapot'"):
        with pytest.raises(ovgenai.ModelError, match=r"a\.gguf has no tokenizer.json.*--base"):
            ovgenai.export_model(file, tmp_path / "out")
        pipe = load(ovgenai.export_model(file, tmp_path / "out", base=folder, weights="f32", progress=False))
    assert pipe.generate([PROMPT], max_new_tokens=8).token_ids[0] == reference.greedy(folder, PROMPT, (), 8).tokens


@pytest.mark.slow
def test_bad_files_are_named(converted, cli, tmp_path):
    whole = converted["llama"][1]
    (tmp_path / "cut.gguf").write_bytes(whole.read_bytes()[:-1000])
    (tmp_path / "page.gguf").write_text("<html>Not found</html>", "utf-8")
    (tmp_path / "other.gguf").write_bytes(whole.read_bytes().replace(b"llama", b"mamba"))
    for name, cause in {
        **dict.fromkeys(("cut.gguf", "page.gguf"), "damaged or not GGUF"),
        **{"other.gguf": "architecture is 'mamba'", "absent.gguf": "does not exist", "": "Give one of them"},
    }.items():
        status, _, error = cli("run", tmp_path / name, "Hi")
        assert (status, cause in error, str(tmp_path / name) in error) == (2, True, True), error


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("Q4_K_M", "m-Q4_K_M.gguf"), ("q8_0", "m.Q8_0.gguf"), ("F16", "F16/m-F16-00001-of-00002.gguf"), ("Q4_K", None)],
)
def test_a_quantisation_is_chosen_from_a_repository(tmp_path, monkeypatch, kind, expected):
    from huggingface_hub.utils import filter_repo_objects

    names = ["m-Q4_K_M.gguf", "m-IQ4_K.gguf", "m.Q8_0.gguf", "m-BF16.gguf", "mmproj-F16.gguf"]
    names += [f"F16/m-F16-0000{shard}-of-00002.gguf" for shard in (1, 2)]

    def download(repository, revision, **patterns):
        for name in filter_repo_objects(names, **patterns):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).touch()
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setattr(source.hub, "listing", lambda *_: source.hub.Listing(files=dict.fromkeys(names, 0)))
    if expected:
        assert source.find_source(f"owner/m-GGUF:{kind}").folder == tmp_path / expected
        assert len(list(tmp_path.rglob("*.gguf"))) == 1 + ("of" in expected)
    else:
        with pytest.raises(ovgenai.ModelError, match="no GGUF file whose name ends in Q4_K"):
            source.find_source(f"owner/m-GGUF:{kind}")
    with pytest.raises(ovgenai.ModelError, match="as in owner/m-GGUF:Q4_K_M"):
        source.find_source("owner/m-GGUF")


def written(path, fill):
    writer = gguf.GGUFWriter(path, "qwen3")
    fill(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_the_header_is_what_the_gguf_package_reads_and_any_cut_of_it_is_refused(tmp_path):
    def fill(writer):
        writer.add_token_list(["a", "", "é😀"])
        writer.add_token_scores([0.5, -1.0, 2.0])
        writer.add_add_bos_token(True)
        writer.add_context_length(7)
        writer.add_tensor("one", np.arange(6, dtype=np.float32).reshape(2, 3))
        writer.add_tensor("two", np.ones(32, np.float16))

    path = written(tmp_path / "whole.gguf", fill)
    header, theirs = Header.read(path), gguf.GGUFReader(path)
    fields = {key.removeprefix("qwen3."): each.contents() for key, each in theirs.fields.items() if "GGUF" not in key}
    assert header.settings.values == fields
    assert [each.offset for each in header.tensors.values()] == [each.data_offset for each in theirs.tensors]
    whole = path.read_bytes()
    for length in range(len(whole)):
        (tmp_path / "cut.gguf").write_bytes(whole[:length])
        with pytest.raises(ovgenai.ModelError, match="damaged"):
            Header.read(tmp_path / "cut.gguf")


def test_a_file_samples_and_stops_as_it_says():
    values = {"tokenizer.ggml.tokens": ["a", "<eos>", "<|tool_response>"], "tokenizer.ggml.token_type": [1, 3, 4]}
    values |= {"general.sampling.temp": float(np.float32(0.6)), "general.sampling.top_k": 20}
    values |= {"general.sampling.penalty_repeat": 1.1}
    sampling = {"do_sample": True, "temperature": 0.6, "top_k": 20, "repetition_penalty": 1.1}
    assert generation_config(Settings(values, "a.gguf")) == {"eos_token_id": [1, 2]} | sampling


def test_an_embedder_does_not_open_as_a_chat_model(tmp_path):
    path = written(tmp_path / "a.gguf", lambda writer: writer.add_pooling_type(gguf.PoolingType.LAST))
    with pytest.raises(ovgenai.ModelError, match="is an embedder"):
        ovgenai.LLMPipeline(path)
