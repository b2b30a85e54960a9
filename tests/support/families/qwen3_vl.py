"""Qwen3-VL, and the families that have its tower: its mixture of experts, and Qwen3.5."""

from functools import partial

import torch
import transformers as tf

from tests.support import layouts, tiny, vocabularies
from tests.support.families import experts

CELL = 32 * 32
PIXELS = {"patch_size": 16, "temporal_patch_size": 2, "merge_size": 2, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
MARKS = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}


# As in Qwen3.5's template, the next turn does not repeat how an answer was opened.
THINKING = vocabularies.QWEN_VL_TEMPLATE.replace("assistant\\n' if", "assistant\\n<think>\\n\\n</think>\\n\\n' if")
HYBRID = {
    **{"layer_types": ["linear_attention", "full_attention", "linear_attention"], "head_dim": 64},
    **{"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 32, "linear_value_head_dim": 32},
    "rms_norm_eps": 1e-4,  # with less, the norm of a head whose output is nearly 0 magnifies rounding a thousandfold
    "rope_scaling": {"rope_type": "default", "mrope_section": [3, 3, 2], "mrope_interleaved": True},
}
HYBRID_EXPERTS = HYBRID | experts.QWEN | {"shared_expert_intermediate_size": 32}


def build(model_type, folder, *, seed=0, **overrides):
    is_hybrid = "layer_types" in overrides
    tokenizer = vocabularies.qwen(THINKING if is_hybrid else vocabularies.QWEN_VL_TEMPLATE)
    rope = {"rope_type": "default", "mrope_section": [7, 5, 4], "mrope_interleaved": True}
    text = tiny.decoder_config(tokenizer, **{"num_hidden_layers": 3, "head_dim": 32, "rope_scaling": rope} | overrides)
    tower = {"depth": 3, "hidden_size": 64, "intermediate_size": 96, "num_heads": 4, "num_position_embeddings": 64}
    config = tf.AutoConfig.for_model(
        model_type,
        text_config=text,
        vision_config=tower
        | {"out_hidden_size": text["hidden_size"], "deepstack_visual_indexes": [] if is_hybrid else [0, 1]},
        tie_word_embeddings=text["tie_word_embeddings"],
        **{f"{key}_token_id": tokenizer.convert_tokens_to_ids(f"<|{mark}|>") for key, mark in MARKS.items()},
    )
    tiny.save(folder, tf.AutoModelForImageTextToText, config, tokenizer, seed, also_stop=["<|endoftext|>"])
    images = tf.Qwen2VLImageProcessor(size={"shortest_edge": 4 * CELL, "longest_edge": 256 * CELL}, **PIXELS)
    videos = tf.Qwen3VLVideoProcessor(size={"shortest_edge": 4 * CELL, "longest_edge": 64 * CELL}, **PIXELS)
    tf.Qwen3VLProcessor(images, tokenizer, videos, chat_template=tokenizer.chat_template).save_pretrained(folder)
    return folder


def _released(folder):
    """As Qwen/Qwen3-VL-8B-Instruct: the processors state little but their sizes, and the template is in JSON."""
    layouts.as_fourth(folder)
    layouts.template_in_json(folder)
    with layouts.edited_json(folder / "config.json") as config:
        for key in ("tie_word_embeddings", "pad_token_id"):
            config["text_config"].pop(key, None)
    for name in ("preprocessor_config.json", "video_preprocessor_config.json"):
        with layouts.edited_json(folder / name) as processor:
            for key in [key for key in processor if key not in ("size", *PIXELS) and "processor" not in key]:
                del processor[key]


def _experts_released(folder):
    """As Qwen/Qwen3-VL-30B-A3B-Instruct."""
    _released(folder)
    experts.released_keys(folder)
    experts.stack(folder, swap=True)


def _hybrid_released(folder):
    """As Qwen/Qwen3.5-35B-A3B: stacked experts, and a layer for multi-token prediction."""
    experts.stack(folder)
    layouts.write_tensors(folder, layouts.read_tensors(folder) | {"mtp.fc.weight": torch.ones(4, 4)})
    with layouts.edited_json(folder / "config.json") as config:
        config["vision_config"]["model_type"] = config["model_type"]
        config["text_config"] |= {"attn_output_gate": True, "mlp_only_layers": [], "mtp_num_hidden_layers": 1}


def _text(model_type, folder, **overrides):
    return tiny.text_model(model_type, partial(vocabularies.qwen, THINKING), folder, num_hidden_layers=3, **overrides)


VISION = {
    "qwen3_vl": partial(build, "qwen3_vl"),
    "qwen3_vl_moe": partial(build, "qwen3_vl_moe", seed=7, **experts.QWEN),
    "qwen3_5": partial(build, "qwen3_5", **HYBRID),
    "qwen3_5_moe": partial(build, "qwen3_5_moe", **HYBRID_EXPERTS),
}
TEXT = {"qwen3_5_text": partial(_text, "qwen3_5_text", **HYBRID)}
OTHERS = {"qwen3_5_moe_text": partial(_text, "qwen3_5_moe_text", **HYBRID_EXPERTS)}
LAYOUTS = {
    "qwen3_vl": {"released": _released},
    "qwen3_vl_moe": {"released": _experts_released},
    "qwen3_5_moe": {"released": _hybrid_released},
}
