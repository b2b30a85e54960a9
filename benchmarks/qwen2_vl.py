"""Write a random checkpoint with the shapes and the released layout of Qwen2-VL-2B."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.random_weights import Shape, write_json, write_weights
from tests.support import layouts, vocabularies

HIDDEN, INTERMEDIATE, HEADS, KV_HEADS, LAYERS, VOCABULARY = 1536, 8960, 12, 2, 28, 151936
VISION_WIDTH, VISION_HEADS, VISION_BLOCKS, VISION_MLP_RATIO = 1280, 16, 32, 4
PATCH, MERGE, FRAMES = 14, 2, 2
_PREPROCESSOR = {
    "image_processor_type": "Qwen2VLImageProcessor",
    "processor_class": "Qwen2VLProcessor",
    "min_pixels": 4 * (PATCH * MERGE) ** 2,
    "max_pixels": 16384 * (PATCH * MERGE) ** 2,
    "patch_size": PATCH,
    "merge_size": MERGE,
    "temporal_patch_size": FRAMES,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}


def _affine(name: str, *shape: int) -> Iterator[tuple[str, Shape]]:
    yield f"{name}.weight", shape
    yield f"{name}.bias", shape[:1]


def _tensors(layers: int, blocks: int) -> Iterator[tuple[str, Shape]]:
    width, inner, merged = VISION_WIDTH, VISION_WIDTH * VISION_MLP_RATIO, VISION_WIDTH * MERGE**2
    yield "visual.patch_embed.proj.weight", (width, 3, FRAMES, PATCH, PATCH)
    for block in (f"visual.blocks.{index}" for index in range(blocks)):
        yield from _affine(f"{block}.norm1", width)
        yield from _affine(f"{block}.attn.qkv", 3 * width, width)
        yield from _affine(f"{block}.attn.proj", width, width)
        yield from _affine(f"{block}.norm2", width)
        yield from _affine(f"{block}.mlp.fc1", inner, width)
        yield from _affine(f"{block}.mlp.fc2", width, inner)
    yield from _affine("visual.merger.ln_q", width)
    yield from _affine("visual.merger.mlp.0", merged, merged)
    yield from _affine("visual.merger.mlp.2", HIDDEN, merged)

    kv_width = HIDDEN // HEADS * KV_HEADS
    yield "model.embed_tokens.weight", (VOCABULARY, HIDDEN)
    for layer in (f"model.layers.{index}" for index in range(layers)):
        yield f"{layer}.input_layernorm.weight", (HIDDEN,)
        yield from _affine(f"{layer}.self_attn.q_proj", HIDDEN, HIDDEN)
        yield from _affine(f"{layer}.self_attn.k_proj", kv_width, HIDDEN)
        yield from _affine(f"{layer}.self_attn.v_proj", kv_width, HIDDEN)
        yield f"{layer}.self_attn.o_proj.weight", (HIDDEN, HIDDEN)
        yield f"{layer}.post_attention_layernorm.weight", (HIDDEN,)
        yield f"{layer}.mlp.gate_proj.weight", (INTERMEDIATE, HIDDEN)
        yield f"{layer}.mlp.up_proj.weight", (INTERMEDIATE, HIDDEN)
        yield f"{layer}.mlp.down_proj.weight", (HIDDEN, INTERMEDIATE)
    yield "model.norm.weight", (HIDDEN,)


def _config(layers: int, blocks: int, ids: dict[str, int]) -> dict[str, Any]:
    return {
        "architectures": ["Qwen2VLForConditionalGeneration"],
        "model_type": "qwen2_vl",
        "torch_dtype": "bfloat16",
        "hidden_act": "silu",
        "hidden_size": HIDDEN,
        "intermediate_size": INTERMEDIATE,
        "num_hidden_layers": layers,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "vocab_size": VOCABULARY,
        "tie_word_embeddings": True,
        "rms_norm_eps": 1e-6,
        "max_position_embeddings": 32768,
        "rope_theta": 1e6,
        "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
        "sliding_window": 32768,
        "use_sliding_window": False,
        "max_window_layers": layers,
        "bos_token_id": ids["<|endoftext|>"],
        "eos_token_id": ids["<|im_end|>"],
        "vision_start_token_id": ids["<|vision_start|>"],
        "vision_end_token_id": ids["<|vision_end|>"],
        "vision_token_id": ids["<|vision_pad|>"],
        "image_token_id": ids["<|image_pad|>"],
        "video_token_id": ids["<|video_pad|>"],
        "vision_config": {
            "depth": blocks,
            "embed_dim": VISION_WIDTH,
            "num_heads": VISION_HEADS,
            "mlp_ratio": VISION_MLP_RATIO,
            "hidden_size": HIDDEN,
            "in_chans": 3,
            "patch_size": PATCH,
            "spatial_merge_size": MERGE,
            "temporal_patch_size": FRAMES,
        },
    }


def write_checkpoint(folder: Path, depth: float = 1.0) -> None:
    """`depth` is the share of decoder layers and vision blocks to keep. Widths are always the real ones.

    The tokenizer knows a few hundred of the table's ids, so most generated tokens decode to nothing.
    """
    layers, blocks = (max(1, round(depth * count)) for count in (LAYERS, VISION_BLOCKS))
    folder.mkdir(parents=True)
    tokenizer = vocabularies.qwen(vocabularies.QWEN_VL_TEMPLATE)
    tokenizer.save_pretrained(folder, save_jinja_files=False)
    ids = tokenizer.get_added_vocab()
    end_of_text = ids["<|endoftext|>"]
    generation = {"eos_token_id": [ids["<|im_end|>"], end_of_text], "pad_token_id": end_of_text}
    write_json(folder / "config.json", _config(layers, blocks, ids))
    write_json(folder / "generation_config.json", generation)
    write_json(folder / "chat_template.json", {"chat_template": tokenizer.chat_template})
    write_json(folder / "preprocessor_config.json", _PREPROCESSOR)
    layouts.as_fourth(folder)  # optimum-intel exports it under transformers 4
    write_weights(folder, _tensors(layers, blocks))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.qwen2_vl", description=__doc__)
    parser.add_argument("folder", type=Path, help="must not exist yet")
    parser.add_argument("--depth", type=float, default=1.0, help="share of the layers to keep (default: all)")
    args = parser.parse_args()
    write_checkpoint(args.folder, args.depth)
