"""Qwen3-VL."""

import transformers as tf

from tests.support import layouts, tiny, vocabularies

CELL = 32 * 32
PIXELS = {"patch_size": 16, "temporal_patch_size": 2, "merge_size": 2, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
MARKS = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}


def build(folder, *, seed=0, **overrides):
    tokenizer = vocabularies.qwen(vocabularies.QWEN_VL_TEMPLATE)
    rope = {"rope_type": "default", "mrope_section": [7, 5, 4], "mrope_interleaved": True}
    text = tiny.decoder_config(tokenizer, **{"num_hidden_layers": 3, "head_dim": 32, "rope_scaling": rope} | overrides)
    tower = {"depth": 3, "hidden_size": 64, "intermediate_size": 96, "num_heads": 4, "num_position_embeddings": 64}
    config = tf.Qwen3VLConfig(
        text_config=text,
        vision_config=tower | {"out_hidden_size": text["hidden_size"], "deepstack_visual_indexes": [0, 1]},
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


VISION = {"qwen3_vl": build}
LAYOUTS = {"qwen3_vl": {"released": _released}}
