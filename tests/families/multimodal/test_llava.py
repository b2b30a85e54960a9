"""LLaVA 1.5, LLaVA-NeXT and Granite: crops, AnyRes grids and config variants."""

import io
import shutil

import numpy as np
import openvino as ov
import pytest
import sentencepiece
import torch
import transformers as tf
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from transformers.image_processing_utils import get_patch_output_size, select_best_resolution
from transformers.image_transforms import get_resize_output_image_size
from transformers.models.llava_next.modeling_llava_next import unpad_image

import ovgenai
from ovgenai.export.checkpoints.checkpoint import Checkpoint
from ovgenai.families.multimodal.llava import Llava
from ovgenai.families.multimodal.llava_next import LlavaNext
from ovgenai.families.registry import TEXT_FAMILIES, LanguageModelSpec
from ovgenai.families.text.granite import Granite
from ovgenai.graphs.fusion import fuse_preprocessing
from ovgenai.graphs.pixels import HostOps
from ovgenai.graphs.quantize import WeightFormat
from ovgenai.graphs.weights import Weights
from ovgenai.media.images import Size
from ovgenai.settings import Settings
from tests.support import layouts, reference, vocabularies
from tests.support.awkward import picture
from tests.support.families.llava import CROPPING, SIGLIP, SQUARE, template

PROMPT = "What is this?"
_CLIP = {"model_type": "clip_vision_model", "hidden_size": 1024, "intermediate_size": 4096, "image_size": 336}
_CLIP |= {"num_attention_heads": 16, "num_hidden_layers": 24, "patch_size": 14}
_SIGLIP = {"model_type": "siglip_vision_model", "hidden_size": 1152, "intermediate_size": 4304, "image_size": 384}
_SIGLIP |= {"num_attention_heads": 16, "num_hidden_layers": 27, "patch_size": 14}
_VICUNA = {"model_type": "llama", "max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "vocab_size": 32064}
_MISTRAL = {"model_type": "mistral", "max_position_embeddings": 32768, "rope_theta": 1e6, "sliding_window": None}
_GRANITE = {"model_type": "granite", "hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 8}
_GRANITE |= {"attention_multiplier": 0.015625, "embedding_multiplier": 12.0, "residual_multiplier": 0.22}
_AT_336 = {"size": {"shortest_edge": 336}, "crop_size": {"height": 336, "width": 336}}
_AT_384 = dict.fromkeys(("size", "crop_size"), {"height": 384, "width": 384})  # noqa: RUF024
_FIVE = {"image_grid_pinpoints": [[336, 672], [672, 336], [672, 672], [1008, 336], [336, 1008]]}
_UP_TO_TEN = {"image_grid_pinpoints": [[384 * y, 384 * x] for y in range(1, 11) for x in range(1, 10 // y + 1)]}
_FOUR_LAYERS = {"vision_feature_layer": [-24, -20, -12, -1], "vision_feature_select_strategy": "full"}
RELEASED = {
    "1.5": (Llava, {"text_config": _VICUNA, "vision_config": _CLIP}, _AT_336),
    "1.6": (LlavaNext, {"text_config": _MISTRAL, "vision_config": _CLIP} | _FIVE, _AT_336 | _FIVE),
    "granite": (
        LlavaNext,
        {"text_config": _GRANITE | {"logits_scaling": 8.0}, "vision_config": _SIGLIP} | _FOUR_LAYERS | _UP_TO_TEN,
        _AT_384 | _UP_TO_TEN,
    ),
}
sizes = st.builds(Size, st.integers(30, 5000), st.integers(30, 5000))


def released(name, config=None, processor=None):
    family, own_config, own_processor = RELEASED[name]
    return family(
        Settings(own_config | (config or {}), "config.json"),
        Settings(own_processor | (processor or {}), "preprocessor_config.json"),
    )


def blank(size):
    return np.broadcast_to(np.uint8(0), (*size, 3))


@pytest.mark.parametrize(
    ("name", "size", "tokens", "layers"),
    [
        ("1.5", (480, 640), 576, 32),
        ("1.6", (480, 640), 2340, 32),
        ("1.6", (672, 672), 2928, 32),
        ("granite", (384, 384), 729 + 27 * 28, 40),
    ],
)
def test_released_settings(name, size, tokens, layers):
    family = released(name)
    assert family.plan(Size(*size), "reference").tokens == tokens
    assert TEXT_FAMILIES[family.text_config.get("model_type", str)](family.text_config).windows == [None] * layers


@given(size=sizes)
def test_the_centre_crop_matches_the_reference(size):
    height, width = get_resize_output_image_size(blank(size), 336, False, input_data_format="channels_last")
    (tile,) = released("1.5").plan(size, "reference").tiles
    assert tile.sizes[2:5] == ((height, width), ((height - 336) // 2, (width - 336) // 2), (336, 336))


@pytest.mark.parametrize(("name", "side", "patches"), [("1.6", 336, 24), ("granite", 384, 27)])
@given(size=sizes | st.builds(Size, st.integers(1, 800), st.integers(1, 800)))
@example(size=Size(1, 5000))
@example(size=Size(5000, 1))
@example(size=Size(176, 198))
def test_the_anyres_grid_and_token_order_match_the_reference(name, side, patches, size):
    canvas = select_best_resolution(size, RELEASED[name][1]["image_grid_pinpoints"])
    plan, (rows, columns) = released(name).plan(size, "reference"), np.floor_divide(canvas, side).tolist()
    assert len(plan.tiles) == 1 + rows * columns
    assert plan.tiles[1].sizes[2] == get_patch_output_size(blank(size), canvas, "channels_last")
    assert plan.tiles[1].sizes[4] == canvas
    overview, *tiles = torch.arange(len(plan.tiles) * patches**2).view(-1, patches, patches)
    table = torch.cat([torch.cat(tiles[row * columns :][:columns], 1) for row in range(rows)])
    lines = unpad_image(table[None], size)[0].tolist()
    assert list(plan.order) == overview.ravel().tolist() + [token for line in lines for token in [*line, -1]]


@pytest.mark.parametrize(
    ("name", "size", "detail", "budget", "tiles"),
    [
        ("1.6", (300, 200), "reference", None, 3),
        ("1.6", (300, 200), "native", None, 1),
        ("granite", (300, 200), "native", None, 2),
        ("1.6", (600, 1000), "native", None, 5),
        ("1.6", (600, 1000), "low", None, 1),
        ("1.6", (600, 1000), "native", 1600, 3),
        ("1.6", (600, 1000), "native", 1200, 1),  # an upright grid would fit, and show less than the overview
        ("granite", (1100, 1100), "native", 4096, 5),
    ],
)
def test_detail_and_budget_reduce_the_tiles(name, size, detail, budget, tiles):
    assert len(released(name).plan(Size(*size), detail, budget).tiles) == tiles


def test_low_detail_is_the_references_form_for_a_lone_tile(checkpoint, vlm):
    (model, processor), image = reference.load(checkpoint("llava_next")), picture(300, 190)
    overview = processor.image_processor(Image.fromarray(image), return_tensors="pt").pixel_values[0, :1]
    with torch.no_grad():
        states = model.model.vision_tower(overview, output_hidden_states=True).hidden_states
        features = [model.model.multi_modal_projector(states[-2][:, 1:])]
        (rows,), _ = model.pack_image_features(features, [image.shape[:2]], "default", model.model.image_newline)
    np.testing.assert_allclose(vlm("llava_next").encode_image(image, detail="low").embeddings, rows, atol=2e-2)


FULL = {"vision_feature_select_strategy": "full"}
SQUEEZING = {"images": "SiglipImageProcessor", "processor": {"size": SQUARE}, "vision": SIGLIP}
VARIANTS = {
    "padded": {"images": "LlavaImageProcessor", "processor": CROPPING | {"do_pad": True}},
    "only-llava-pads": {"processor": CROPPING | {"do_pad": True}},
    "numbers-and-a-margin": {"processor": {"size": 75, "crop_size": 64, "resample": 2}},
    "class-token": {"top": FULL | {"vision_feature_layer": [0, -2], "multimodal_projector_bias": False}},
    "siglip": SQUEEZING | {"top": FULL | {"vision_feature_layer": -1, "projector_hidden_act": "silu"}},
    "siglip-less-a-patch": SQUEEZING,
}


@pytest.mark.parametrize("overrides", VARIANTS.values(), ids=VARIANTS)
def test_config_variants_match_the_reference(checkpoint, overrides):
    folder, image = checkpoint("llava", **overrides), picture(91, 170)
    family, tensors = LanguageModelSpec.read(folder).vision, Checkpoint(folder)
    encoder, steps = family.encoder(Weights(tensors, WeightFormat("f32")), 96), family.preprocessing
    plan, theirs = family.plan(Size(*image.shape[:2]), "reference"), reference.image_features(folder, image)
    table, host = np.array(plan.tiles[0].sizes), HostOps(steps.kernel)
    inputs = steps.encoder_inputs(host, steps.tiles(host, image[None], table))
    fused = fuse_preprocessing(encoder, steps), {"frames": image[None], "sizes": table}
    for (graph, values), tolerance in [((encoder, inputs), 1e-4), (fused, 1e-2)]:
        rows = plan.arrange([ov.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(values)[0]])
        assert rows.shape == theirs.shape
        assert (np.linalg.norm(rows - theirs, axis=1) / np.linalg.norm(theirs, axis=1)).max() < tolerance


@pytest.mark.slow
def test_the_tokenizer_of_34b(checkpoint, tmp_path):
    """Yi's is a SentencePiece file whose turn marks are its own pieces, with no start token and no leading space."""

    def yi():
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(vocabularies.SENTENCES),
            model_writer=(model := io.BytesIO()),
            user_defined_symbols=["<|im_start|>", "<|im_end|>"],
            **{"model_type": "bpe", "vocab_size": 400, "byte_fallback": True, "add_dummy_prefix": False},
            **{"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "minloglevel": 2},
        )
        (tmp_path / "tokenizer.model").write_bytes(model.getvalue())
        marks = {"eos_token": "<|im_end|>", "additional_special_tokens": ["<|im_start|>", "<image>"]}
        return tf.LlamaTokenizer.from_pretrained(
            tmp_path, add_bos_token=False, add_prefix_space=False, legacy=True, **marks
        )

    turns = [(f"<|im_start|>{role}\n", "<|im_end|>") for role in ("user", "assistant")]
    source = checkpoint("llava_next", vocabulary=yi, chat=template(*turns, last=turns[1][0]))
    (folder := layouts.rewrite(source, tmp_path / "released", "fourth")).joinpath("tokenizer.json").unlink()
    shutil.copy(tmp_path / "tokenizer.model", folder)
    with layouts.edited_json(folder / "config.json") as config:
        config["image_token_index"] -= 3  # releases of transformers disagree on this tokenizer's id for `<image>`
    image, pipe = picture(300, 190), ovgenai.VLMPipeline(folder, precision="f32", preprocess="host")
    answer, result = reference.greedy(source, PROMPT, [image]), pipe.generate(PROMPT, image, max_new_tokens=16)
    assert result.usage.prompt_tokens == answer.prompt_tokens
    reference.assert_same_tokens(result.token_ids[0], answer)
    assert pipe.get_generation_config().eos_token_id == answer.prompt_ids[0] + 1


@pytest.mark.parametrize(
    ("name", "config", "processor", "cause"),
    [
        ("1.5", {"vision_feature_layer": 25}, {}, "vision_feature_layer is 25"),
        ("1.5", {"vision_feature_layer": []}, {}, "vision_feature_layer is"),
        ("1.5", {"vision_feature_select_strategy": "cls"}, {}, "vision_feature_select_strategy is 'cls'"),
        ("1.5", {"vision_config": {"model_type": "dinov2"}}, {}, "vision_config.model_type is 'dinov2'"),
        ("1.5", {}, {"image_processor_type": "ViTImageProcessor"}, "image_processor_type is 'ViTImageProcessor'"),
        ("1.5", {}, {"crop_size": 224}, "crop_size is 224"),
        ("1.5", {}, {"crop_size": None}, "crop_size"),
        ("1.5", {}, {"do_center_crop": False}, "json: size is"),
        ("1.5", {}, {"do_resize": False}, "do_resize is False"),
        ("1.6", FULL, {}, "vision_feature_select_strategy must be"),
        ("1.6", {}, {"size": {"shortest_edge": 400}}, "size is 400"),
        ("1.6", {"image_grid_pinpoints": [[336, 500]]}, {}, "image_grid_pinpoints .* multiples of 336"),
        ("1.6", {}, {"image_grid_pinpoints": [[336, 672]]}, "image_grid_pinpoints differs"),
    ],
)
def test_unsupported_settings_are_named(name, config, processor, cause):
    with pytest.raises(ovgenai.Error, match=cause):
        released(name, config, processor)


def test_granites_defaults_and_a_bad_multiplier():
    bare, full = (Granite(Settings(values, "config")) for values in ({}, tf.GraniteConfig().to_dict()))
    assert vars(bare) | {"_config": None} == vars(full) | {"_config": None}
    with pytest.raises(ovgenai.Error, match="logits_scaling is 0"):
        Granite(Settings({"logits_scaling": 0}, "config"))
