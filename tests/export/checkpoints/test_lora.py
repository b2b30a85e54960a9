"""LoRA adapters and full fine-tunes, merged at export and compared with PEFT."""

import json
import shutil
import subprocess
import sys
from fnmatch import fnmatch
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import ovgenai
from ovgenai.export import exporter
from ovgenai.export.checkpoints.checkpoint import Checkpoint
from ovgenai.export.checkpoints.loras import MergedCheckpoint
from ovgenai.export.checkpoints.source import find_source
from ovgenai.package.peft import PeftAdapter
from ovgenai.pipelines import exporting
from ovgenai.settings import Settings
from tests.support import lora, reference
from tests.support.layouts import edited_json

QUERY = "base_model.model.model.layers.0.self_attn.q_proj.lora_"
TIED = {"tie_word_embeddings": True}
PATTERNS = {"rank_pattern": {"q_proj": 2, r"layers\.1\.mlp\..*": 6}, "alpha_pattern": {"v_proj": 15, "_proj": 99}}


def pipeline(model, sees=False, **options):
    kind = ovgenai.VLMPipeline if sees else ovgenai.LLMPipeline
    return kind(model, "CPU", precision="f32", progress=False, **options)


def refusal(model, out, **options):
    with pytest.raises(ovgenai.InputError) as caught:
        ovgenai.export_model(model, out / "out", progress=False, **options)
    return str(caught.value)


@pytest.fixture(scope="module")
def tuned(checkpoint, tmp_path_factory):
    return lora.tune(checkpoint("llama"), tmp_path_factory.mktemp("adapter"))


@pytest.mark.parametrize(
    ("name", "overrides", "config"),
    [
        ("llama", {}, PATTERNS | {"use_rslora": True, "dtype": torch.bfloat16}),
        ("llama", {}, {"use_dora": True, "modules_to_save": ["norm", "lm_head"], "dtype": torch.float16}),
        ("llama", {}, {"more_tokens": 7}),
        ("llama", TIED, {"target_modules": ["embed_tokens"]}),
        ("llama", TIED, {"target_modules": ["lm_head"]}),
        ("llama", TIED, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
        ("llama", TIED, {"modules_to_save": ["embed_tokens"]}),
        ("llama", TIED, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        ("gpt2", {}, {"target_modules": ["c_attn", "c_proj", "wte", "lm_head"], "bias": "all"}),
        ("gpt2", {}, {"use_dora": True, "fan_in_fan_out": True}),
        ("phi3", {}, {}),
        ("idefics3", {}, {"target_modules": ["q_proj", "fc1", "proj", "patch_embedding"]}),
        ("qwen2_vl", {}, {"target_modules": ["v_proj", "qkv", "proj", "mlp.2"]}),
    ],
)
def test_a_merged_lora_matches_peft(checkpoint, tmp_path, name, overrides, config):
    tuned = lora.tune(base := checkpoint(name, **overrides), tmp_path, **config)
    tuned.check(pipeline(base, bool(lora.pictures(base)), adapter=tuned.folder))


def test_the_base_may_name_its_tensors_otherwise(checkpoint, tmp_path):
    tuned = lora.tune(checkpoint("gpt2"), tmp_path)
    tuned.check(pipeline(tuned.folder, base=checkpoint("gpt2", "gpt2-released")))


@pytest.mark.parametrize("use_dora", [False, True])
@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_slices_equal_pefts_merged_tensors(checkpoint, tmp_path, name, use_dora):
    tuned = lora.tune(base := checkpoint(name), tmp_path, use_dora=use_dora)
    merged = MergedCheckpoint(Checkpoint(base), PeftAdapter(tuned.folder), Settings.read(base / "config.json"))
    expected = tuned.model.merge_and_unload().state_dict()
    for tensor in merged:
        np.testing.assert_allclose(merged.read(tensor, slice(5, 21)), expected[tensor][5:21], atol=1e-5)


def test_the_optimum_front_end_gets_a_merged_checkpoint(tuned, tmp_path, monkeypatch):
    def front_end(folder, options, advance):
        shutil.copytree(folder, tmp_path / "merged")
        raise ovgenai.InputError("Seen.")

    monkeypatch.setattr(exporter, "OptimumFrontEnd", front_end)
    monkeypatch.setattr("ovgenai.export.frontends.optimum.find_spec", Mock())
    assert refusal(tuned.folder, tmp_path, frontend="optimum") == "Seen."
    assert reference.greedy(tmp_path / "merged", lora.PROMPT, (), lora.TOKENS).tokens == tuned.answer().tokens


def test_an_adapter_alone_finds_its_base(tuned, copied, cli, tmp_path):
    assert cli("export", tuned.folder, tmp_path / "out", "--weights", "f32")[0] == 0
    tuned.check(pipeline(tmp_path / "out"))
    with edited_json((moved := copied(tuned.folder)) / "adapter_config.json") as config:
        config["base_model_name_or_path"] = "/trained/on/another/machine"
    code, _, message = cli("export", moved, tmp_path / "out")
    assert code == 2 and "another/machine" in message and "--base" in message
    assert cli("export", moved, tmp_path / "out", "--base", tuned.base)[0] == 0


def test_a_retrained_adapter_or_base_invalidates_the_export_cache(checkpoint, copied, tmp_path, monkeypatch):
    base, exports = copied(checkpoint("llama")), Mock(wraps=exporting._export)
    monkeypatch.setattr(exporting, "_export", exports)
    adapter = lora.tune(base, tmp_path / "adapter").folder

    def fingerprints():
        ways = (adapter, {}), (base, {"adapter": adapter})
        return {exporting.open_package(*way, progress=False).fingerprint for way in ways}

    first = fingerprints()
    assert (fingerprints(), len(first), exports.call_count) == (first, 1, 2)
    lora.tune(base, adapter, seed=1)
    second = fingerprints()
    tensors = load_file(base / "model.safetensors")
    save_file(tensors | {"model.norm.weight": -tensors["model.norm.weight"]}, base / "model.safetensors")
    assert len(first | second | fingerprints()) == 3


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"peft_type": "IA3"}, "peft_type is 'IA3'"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights is 'pissa'"),
        ({"layer_replication": [[0, 2]]}, "layer_replication is set"),
        ({"r": 5}, "has the rank 4, but adapter_config.json says 5"),
        ({"alpha_pattern": {"(": 2}}, "not a regular expression"),
        (lambda t: t.pop(f"{QUERY}B.weight"), f"{QUERY}A.weight is not one of a pair"),
        (lambda t: t.update({f"{QUERY}E": np.ones(4, "f")}), f"{QUERY}E is of a kind"),
        (lambda t: t.update({f"{QUERY}A.weight": np.ones((4, 7), "f")}), f"{QUERY}A.weight is for a layer of 7 inputs"),
        (lambda t: t.update({f"{QUERY}B.weight": np.full((96, 4), np.nan, "f")}), "not finite"),
        (lambda t: t.update({"score.weight": np.ones(2, "f")}), "score.weight matches nothing"),
        (lambda t: t.update({"model.norm.weight": np.ones(2, "f")}), "model.norm.weight has the shape [2]"),
        (lambda t: t.update({"lm_head.weight": np.ones((9, 96), "f")}), "lm_head.weight has 9 tokens"),
    ],
)
def test_bad_adapters_are_named(tuned, copied, tmp_path, edit, cause):
    folder = copied(tuned.folder)
    if callable(edit):
        edit(tensors := load_file(folder / "adapter_model.safetensors"))
        save_file(tensors, folder / "adapter_model.safetensors")
    else:
        with edited_json(folder / "adapter_config.json") as config:
            config |= edit
    assert cause in (message := refusal(folder, tmp_path)) and str(folder) in message


def test_pickles_are_refused(tuned, copied, tmp_path):
    folder = copied(tuned.folder)
    (folder / "adapter_model.safetensors").rename(folder / "adapter_model.bin")
    assert "must be safetensors" in refusal(folder, tmp_path)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """`hub(folder)`: serves it under every hub id, and returns the folder that downloads go to."""

    def serve(folder):
        def download(model, allow_patterns, **options):
            for path in folder.iterdir():
                if any(fnmatch(path.name, pattern) for pattern in allow_patterns):
                    shutil.copyfile(path, snapshot / path.name)
            return str(snapshot)

        (snapshot := tmp_path / "snapshot").mkdir()
        monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
        return snapshot

    return serve


def test_the_base_supplies_what_a_full_fine_tune_lacks(checkpoint, vlm, hub, tmp_path):
    base, folder = checkpoint("idefics3"), tmp_path / "tuned"
    folder.mkdir()
    for name, lacking in (("config.json", "tokenizer.json"), ("tokenizer.json", "preprocessor_config.json")):
        shutil.copy(base / name, folder)
        assert lacking in (message := refusal(folder, tmp_path)) and "--base" in message
    (folder / "tokenizer.json").unlink()
    shutil.copy(base / "model.safetensors", folder)
    (folder / "generation_config.json").write_text('{"top_k": 3}', "utf-8")
    downloads = hub(base)
    pipe = pipeline(folder, sees=True, base="owner/base")
    assert lora.tokens(pipe) == lora.tokens(vlm("idefics3"))
    assert pipe.get_generation_config().top_k == 3
    assert not list(downloads.glob("*.safetensors"))

    (folder / "preprocessor_config.json").write_text("{", "utf-8")
    assert f"{folder / 'preprocessor_config.json'} is not valid" in refusal(folder, tmp_path, base=base)


@pytest.mark.parametrize("inline_in", ["tuned", "base"])
def test_a_template_in_the_tokenizers_config(checkpoint, copied, inline_in):
    folders = {name: copied(checkpoint("llama"), name) for name in ("tuned", "base")}
    (folders["tuned"] / "chat_template.jinja").unlink()
    (folders[inline_in] / "chat_template.jinja").unlink(missing_ok=True)
    with edited_json(folders[inline_in] / "tokenizer_config.json") as config:
        config["chat_template"] = "inline"
    options = exporting.ExportOptions(base=folders["base"])
    with exporter.Parts.find(find_source(str(folders["tuned"])), options).gathered() as files:
        assert json.loads((files / "tokenizer_config.json").read_bytes())["chat_template"] == "inline"
        assert not (files / "chat_template.jinja").exists()


def test_a_package_on_the_hub_opens_directly(package, llm, hub, tmp_path):
    hub(package("llama"))
    assert lora.tokens(pipeline("owner/exported")) == lora.tokens(llm("llama"))
    assert "already exported" in refusal("owner/exported", tmp_path)


def test_an_optimum_folder_on_the_hub_opens_offline(package, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--owner--name-ov", "0" * 40
    snapshot = shutil.copytree(package("llama"), repository / "snapshots" / commit)
    (snapshot / "ovgenai.json").unlink()
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit, "utf-8")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(
        huggingface_hub.HfApi, "repo_info", Mock(side_effect=huggingface_hub.errors.OfflineModeIsEnabled)
    )
    monkeypatch.setenv("OVGENAI_CACHE", str(tmp_path / "cache"))
    for _ in range(2):  # the second time by the cache's link
        assert exporting.open_package("owner/name-ov", {}, precision="f32").folder == snapshot
    assert "already exported" in refusal("owner/name-ov", tmp_path)


def test_running_a_package_imports_no_reader_of_adapters(package):
    script = (
        "import sys, ovgenai; ovgenai.LLMPipeline(sys.argv[1]).generate('Hi', max_new_tokens=1);"
        "print(sys.modules.keys() & {'safetensors', 'huggingface_hub', 'ml_dtypes'})"
    )
    assert subprocess.check_output([sys.executable, "-c", script, package("llama")], text=True).strip() == "set()"
