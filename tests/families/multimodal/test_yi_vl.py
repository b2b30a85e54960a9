"""Yi-VL: padding, the conversation format, the vision tower's subfolder and pickled weights."""

import shutil

import huggingface_hub
import numpy as np
import pytest
import sentencepiece
import transformers as tf
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import ovgenai
from ovgenai.export.checkpoints.source import find_source, folder_stamp
from ovgenai.families.multimodal.yi_vl import YiVL
from ovgenai.families.registry import LanguageModelSpec
from ovgenai.graphs.pixels import HostOps
from ovgenai.media.images import Size
from ovgenai.runtime.decoding.completion import CompletionState
from ovgenai.runtime.text.text_tokenizer import TextTokenizer
from ovgenai.server.app import create_app
from ovgenai.settings import Settings
from tests.support import reference, vocabularies
from tests.support.awkward import picture
from tests.support.families.yi_vl import SIGHT, SYSTEM, VIT, laion_processor, pixel_values
from tests.support.layouts import edited_json, write_json

TOWER = {"hidden_size": 1280, "intermediate_size": 5120, "num_hidden_layers": 32, "num_attention_heads": 16}
TOWER |= {"image_size": 448, "patch_size": 14, "hidden_act": "gelu", "model_type": "clip_vision_model"}
RELEASED = SIGHT | {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "vocab_size": 64000}
RELEASED |= {"num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 4096}
RELEASED |= {"rope_theta": 5e6, "rope_scaling": None, "rms_norm_eps": 1e-5, "vision_config": TOWER}


def family(**changes):
    return YiVL(Settings(RELEASED | changes, "config.json"), Settings(laion_processor(448), "preprocessor_config.json"))


def refusal(folder, **options):
    with pytest.raises(ovgenai.ModelError) as caught:
        ovgenai.export_model(folder, folder.parent / "out", progress=False, **options)
    return str(caught.value)


def test_the_released_settings(tmp_path):
    write_json(tmp_path / "config.json", RELEASED)
    write_json(tmp_path / "preprocessor_config.json", laion_processor(448))
    model = LanguageModelSpec.read(tmp_path)
    assert (type(model.vision), model.text.hidden_size, model.text.context_length) == (YiVL, 4096, 4096)
    assert model.vision.plan(Size(480, 640), "reference").tokens == 1024
    assert family(mm_vision_select_feature="cls_patch").plan(Size(480, 640), "reference").tokens == 1025


@settings(max_examples=16)
@given(st.integers(40, 900), st.integers(40, 900), st.sampled_from(["pad", None]))
def test_pixel_values_match_the_reference(width, height, ratio):
    ours, image = family(image_aspect_ratio=ratio), picture(width, height)
    steps, ops = ours.preprocessing, HostOps(ours.preprocessing.kernel)
    (tile,) = ours.plan(Size(height, width), "reference").cut(lambda sizes: steps.tiles(ops, image[None], sizes))
    theirs = pixel_values(Image.fromarray(image), tf.CLIPImageProcessorPil(**laion_processor(448)), ratio == "pad")
    assert np.abs(steps.encoder_inputs(ops, tile)["pixel_values"] - theirs.numpy()).max() < 1e-5


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("image_aspect_ratio", "anyres"),
        ("mm_patch_merge_type", "spatial_unpad"),
        ("mm_use_im_start_end", True),
        ("mm_vision_select_feature", "cls"),
        ("mm_vision_select_layer", 33),
        ("mm_vision_select_layer", None),
        ("mm_projector_type", "mlp3x_gelu_Norm"),
    ],
)
def test_settings_that_are_refused(key, value):
    with pytest.raises(ovgenai.ModelError, match=f"config.json: {key} is"):
        family(**{key: value})


def test_the_conversation_format(vlm):
    render = vlm("yi_vl")._model.tokenizer.render
    turns = [{"role": role, "content": text} for role, text in [("user", "A"), ("assistant", " B\n"), ("user", "C")]]
    rest = "\n\n### Human: A\n### Assistant: B\n### Human: C\n### Assistant:"
    assert render(turns) == SYSTEM + rest
    assert render([{"role": "system", "content": "Be brief."}, *turns]) == f"Be brief.{rest}"
    with pytest.raises(ovgenai.InputError, match="only user and assistant"):
        render([{"role": "tool", "content": "3"}])


@pytest.mark.parametrize("said", ["A cat.\n### Human: And", "A cat.### Human: And"])
def test_an_answer_ends_at_the_separator(vlm, monkeypatch, said):
    pipe, add = vlm("yi_vl"), CompletionState.add
    script = iter(pipe._model.tokenizer.text.encode(said, add_special_tokens=False).tolist())
    monkeypatch.setattr(CompletionState, "add", lambda self, token: add(self, next(script)))
    assert "".join(pipe.stream("Hi", max_new_tokens=32)) == "A cat."


def test_the_separator_ends_an_answer_however_options_are_given(package, monkeypatch, tmp_path):
    pipe, add = ovgenai.VLMPipeline(package("yi_vl")), CompletionState.add
    said = pipe._model.tokenizer.text.encode("A cat.### Human: And", add_special_tokens=False).tolist()
    monkeypatch.setattr(CompletionState, "add", lambda self, token: add(self, said[len(self.sequence.tokens)]))
    fresh = ovgenai.GenerationConfig(max_new_tokens=len(said))
    assert str(pipe.generate("Hi", generation_config=fresh)) == "A cat."
    pipe.set_generation_config(fresh)
    answers = [str(pipe.generate("Hi", stop_strings=stops)) for stops in ({"dog"}, {"cat"}, set())]
    assert answers == ["A cat.", "A ", "A cat.### Human: And"]

    (source := tmp_path / "in.jsonl").write_text('{"prompt": "Hi", "stop_strings": ["dog"]}', "utf-8")
    ovgenai.run_batch(package("yi_vl"), source, output := tmp_path / "out.jsonl", progress=False)
    assert '"text": "A cat."' in output.read_text("utf-8")
    body = {"messages": [{"role": "user", "content": "Hi"}], "model": "yi", "stop": "dog"}
    with TestClient(create_app({"yi": pipe}), base_url="http://localhost") as client:
        assert client.post("/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"] == "A cat."


def test_the_vision_towers_files_are_checked_stamped_and_taken_from_the_base(checkpoint, copied):
    folder = copied(checkpoint("yi_vl", layout="released"))
    stamp = folder_stamp(folder)
    with edited_json(folder / VIT / "preprocessor_config.json") as processor:
        processor["crop_size"] = 7
    assert folder_stamp(folder) != stamp
    assert f"{folder / VIT / 'preprocessor_config.json'}: crop_size is 7" in refusal(folder)
    with edited_json(folder / VIT / "config.json") as tower:
        tower["vision_config"]["num_channels"] = 1
    assert f"{folder / VIT / 'config.json'}: vision_config.num_channels is 1" in refusal(folder)

    shutil.rmtree(folder / "vit")
    with edited_json(folder / "config.json") as config:
        config["mm_vision_tower"] = "../elsewhere"
    assert "mm_vision_tower is '../elsewhere', which is not a folder inside" in refusal(folder)
    with edited_json(folder / "config.json") as config:
        config["mm_vision_tower"] = f"/training/Yi-VL-6B/{VIT}"
    assert f"has no {VIT}/config.json" in (message := refusal(folder)) and "--base" in message
    pipe, image = ovgenai.VLMPipeline(folder, base=checkpoint("yi_vl"), precision="f32"), picture(90, 60)
    answer = reference.greedy(checkpoint("yi_vl"), "Hi", [image], 4)
    reference.assert_same_tokens(pipe.generate("Hi", image, max_new_tokens=4).token_ids[0], answer)


@pytest.fixture
def download(monkeypatch, tmp_path):
    """`download(folder, **options)`: the names of the files that are fetched when the hub serves this folder."""
    snapshot = tmp_path / "snapshot"

    def names(folder):
        return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}

    def run(folder, **options):
        def serve(model, revision, **patterns):
            for name in huggingface_hub.utils.filter_repo_objects(names(folder), **patterns):
                (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / name, snapshot / name)
            return str(snapshot)

        shutil.rmtree(snapshot, ignore_errors=True)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", serve)
        return names(find_source("owner/name", **options).folder)

    return run


def test_pickles_are_downloaded_only_where_they_are_needed(checkpoint, copied, download):
    folder = copied(checkpoint("yi_vl", layout="released"))
    shards = {path.name for path in folder.glob("*.bin")}
    for name in ("training_args.bin", "optimizer.pt", "pytorch_model.fp32.bin", f"{VIT}/pytorch_model.bin"):
        (folder / name).touch()
    small = download(folder, weights=False)
    assert {f"{VIT}/config.json", f"{VIT}/preprocessor_config.json"} < small
    assert all(name.endswith(".json") for name in small)
    assert download(folder) == small | shards
    (folder / "model.safetensors").touch()
    assert download(folder) == small | {"model.safetensors"}


def test_the_original_llava_is_refused_before_its_pickles_are_downloaded(tmp_path, download):
    (folder := tmp_path / "llava").mkdir()
    original = {"mm_projector_type": "mlp2x_gelu", "mm_vision_tower": "openai/clip-vit-large-patch14-336"}
    write_json(folder / "config.json", SIGHT | original)
    (folder / "pytorch_model.bin").touch()
    assert "mm_projector_type is 'mlp2x_gelu'" in (message := refusal(folder)) and "llava-hf" in message
    with pytest.raises(ovgenai.ModelError, match="llava-hf"):
        download(folder)
    assert not list((tmp_path / "snapshot").glob("*.bin"))


@pytest.mark.filterwarnings("ignore:builtin type .* has no __module__ attribute")
def test_a_sentencepiece_model_alone_gives_its_own_ids(checkpoint, copied, tmp_path):
    folder, marks = copied(checkpoint("yi_vl")), {"bos": "<|startoftext|>", "eos": "<|endoftext|>"}
    (folder / "tokenizer.json").unlink()
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(vocabularies.SENTENCES),
            model_writer=file,
            model_type="bpe",
            vocab_size=400,
            byte_fallback=True,
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            normalization_rule_name="identity",
            **{f"{name}_piece": mark for name, mark in marks.items()},
        )
    config = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": False, "legacy": True}
    write_json(folder / "tokenizer_config.json", config | {f"{name}_token": mark for name, mark in marks.items()})
    tokenizer = TextTokenizer(ovgenai.export_model(folder, tmp_path / "out", progress=False) / "tokenizer.json")
    theirs = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
    for text in (f"{SYSTEM}\n\n### Human: ", "\nWhat is this?\n### Assistant:"):
        assert tokenizer.encode(text, add_special_tokens=True).tolist() == theirs.encode(text)
