"""Tiny random checkpoints, written by transformers.

A builder takes a folder. Its keywords override the decoder's config, except `seed` and, for a model that sees,
the dictionaries `vision` (the tower's config) and `processor` (the image processor's). Further families are in
`families/`.
"""

from copy import deepcopy
from functools import partial

import torch
import transformers as tf

from tests.support import vocabularies

# A low RoPE base makes every frequency turn within a short prompt, so that a wrong position shows.
DECODER = {
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-6,
    "rope_theta": 40.0,
    "tie_word_embeddings": False,
}
# Overrides for "phi3".
LONGROPE = {
    "original_max_position_embeddings": 32,
    "sliding_window": None,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1, 1.1, 1.2, 1.4, 1.7, 2],
        "long_factor": [1.5, 2, 3, 5, 8, 13],
    },
}
TILE = 64
TOWER = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
TOWER |= {"image_size": TILE, "patch_size": 8}
CELL = 28 * 28  # the pixels behind one of Qwen's visual tokens


def decoder_config(tokenizer, **overrides):
    """The embedding table is padded beyond the tokenizer's ids, as released ones often are."""
    ids = {name: getattr(tokenizer, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    overrides = deepcopy(overrides)  # a config writes into its RoPE settings
    return DECODER | ids | {"vocab_size": (len(tokenizer) // 32 + 1) * 32} | overrides


def _adds_one(model, name):
    """Whether a norm adds 1 to its gain."""
    is_decoder = not any(part in name for part in ("vision_tower", "visual", "linear_attn"))
    return is_decoder and model.config.model_type.startswith(("gemma3", "qwen3_5"))


@torch.no_grad()
def randomise(model, tokenizer, seed):
    """Attention is sharp and its output is strong: otherwise each token would depend on the last one alone."""
    generator = torch.Generator().manual_seed(seed)
    is_gemma = model.config.model_type.startswith("gemma")  # it enlarges embeddings
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):  # from heads that remember a whole prompt to heads that forget at once
            weight.copy_(torch.linspace(-6, 1, len(weight)))
        elif name.endswith("bias"):
            weight.normal_(0, 0.1, generator=generator)
        elif weight.ndim == 1:
            # With gains of one sign, a tied head would choose the token that it was just given, for ever.
            signs = torch.randn(weight.shape, generator=generator).sign()
            weight.normal_(1, 0.25, generator=generator).mul_(signs).sub_(int(_adds_one(model, name)))
        elif name.endswith(("embed_tokens.weight", "position_embedding.weight", "wte.weight", "wpe.weight")):
            weight.normal_(0, 0.1 if is_gemma else 0.3, generator=generator)
        else:
            sharp = ("q_proj.weight", "k_proj.weight", "qkv.weight", "qkv_proj.weight", "c_attn.weight")
            inputs = len(weight) if ".c_" in name else weight[0].numel()  # GPT-2's matrices are transposed
            inputs = weight.shape[-1] if ".experts." in name else inputs
            weight.normal_(0, (1.6 if name.endswith(sharp) else 1) * inputs**-0.5, generator=generator)
    # Greedy decoding then picks neither special tokens nor padding rows, and answers have the length asked for.
    model.get_output_embeddings().weight[min(tokenizer.added_tokens_decoder) :] *= 0.1


def named_tower(tower):
    """A CLIP or SigLIP model under the name that its tensors have in checkpoints with the makers' own code."""
    return torch.nn.ModuleDict({"vision_model": tower})


def save(folder, auto_class, config, tokenizer, seed, also_stop=()):
    model = auto_class.from_config(config)
    randomise(model, tokenizer, seed)
    stops = [tokenizer.eos_token_id, *tokenizer.convert_tokens_to_ids(list(also_stop))]
    model.generation_config = tf.GenerationConfig(
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=stops if also_stop else stops[0],
        pad_token_id=stops[0] if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
    )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def text_model(model_type, vocabulary, folder, *, seed=0, **overrides):
    tokenizer = vocabulary()
    config = tf.AutoConfig.for_model(model_type, **decoder_config(tokenizer, **overrides))
    save(folder, tf.AutoModelForCausalLM, config, tokenizer, seed)
    return folder


def _gpt2(folder, *, seed=0, **overrides):
    tokenizer = vocabularies.gpt2()
    shared = {key: value for key, value in decoder_config(tokenizer).items() if key not in DECODER}
    config = tf.GPT2Config(**shared | {"n_embd": 96, "n_layer": 2, "n_head": 6, "n_positions": 512} | overrides)
    save(folder, tf.AutoModelForCausalLM, config, tokenizer, seed)
    return folder


def idefics3(model_type, folder, *, decoder="llama", scale_factor=2, vision=None, processor=None, seed=0, **overrides):
    tokenizer = overrides.pop("vocabulary", vocabularies.smol)()
    text = {"model_type": decoder} | decoder_config(tokenizer, **overrides)
    tower = TOWER | (vision or {})
    config = tf.AutoConfig.for_model(
        model_type,
        text_config=text,
        vision_config=tower,
        scale_factor=scale_factor,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        tie_word_embeddings=text["tie_word_embeddings"],
    )
    save(folder, tf.AutoModelForImageTextToText, config, tokenizer, seed)

    tile = {"longest_edge": tower["image_size"]}
    sizes = {"size": {"longest_edge": 4 * tower["image_size"]}, "max_image_size": tile} | (processor or {})
    tokens = (tower["image_size"] // tower["patch_size"] // scale_factor) ** 2
    shared = {"tokenizer": tokenizer, "image_seq_len": tokens, "chat_template": tokenizer.chat_template}
    if model_type == "smolvlm":
        sampling = {"fps": 1, "max_frames": 64, "video_size": tile}
        images = tf.SmolVLMImageProcessor(**sizes, video_sampling=sampling)
        videos = tf.SmolVLMVideoProcessor(max_image_size=tile, video_sampling=sampling)
        tf.SmolVLMProcessor(images, video_processor=videos, **shared).save_pretrained(folder)
    else:
        tf.Idefics3Processor(tf.Idefics3ImageProcessor(**sizes), **shared).save_pretrained(folder)
    return folder


def _qwen_vl(model_type, folder, *, vision=None, processor=None, seed=0, **overrides):
    tokenizer = vocabularies.qwen(vocabularies.QWEN_VL_TEMPLATE)
    text = decoder_config(tokenizer, **{"hidden_size": 128, "num_attention_heads": 4} | overrides)
    pairs = text["hidden_size"] // text["num_attention_heads"] // 2
    side = 3 * pairs // 8
    text.setdefault("rope_scaling", {"type": "mrope", "mrope_section": [pairs - 2 * side, side, side]})
    if model_type == "qwen2_vl":
        processor_class = tf.Qwen2VLProcessor
        tower = {"depth": 2, "embed_dim": 64, "mlp_ratio": 2, "num_heads": 4, "hidden_size": text["hidden_size"]}
    else:
        processor_class = tf.Qwen2_5_VLProcessor
        tower = {"depth": 3, "hidden_size": 64, "intermediate_size": 96, "num_heads": 4, "tokens_per_second": 2}
        tower |= {"out_hidden_size": text["hidden_size"], "window_size": 112, "fullatt_block_indexes": [1]}
    marks = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
    ids = {f"{key}_token_id": tokenizer.convert_tokens_to_ids(f"<|{mark}|>") for key, mark in marks.items()}
    config = tf.AutoConfig.for_model(model_type, vision_config=tower | (vision or {}), **ids, **text)
    save(folder, tf.AutoModelForImageTextToText, config, tokenizer, seed, also_stop=["<|endoftext|>"])

    images = tf.Qwen2VLImageProcessor(**{"min_pixels": 4 * CELL, "max_pixels": 256 * CELL} | (processor or {}))
    videos = tf.Qwen2VLVideoProcessor(size={"shortest_edge": 4 * CELL, "longest_edge": 64 * CELL})
    processor_class(images, tokenizer, videos, chat_template=tokenizer.chat_template).save_pretrained(folder)
    return folder


# A seed is stated where the default gives a near-tie on the standard prompt.
VISION = {
    "idefics3": partial(idefics3, "idefics3"),
    "smolvlm": partial(idefics3, "smolvlm", scale_factor=4),
    "idefics3-mistral": partial(idefics3, "idefics3", decoder="mistral", sliding_window=24, seed=1),
    "qwen2_vl": partial(_qwen_vl, "qwen2_vl"),
    "qwen2_5_vl": partial(_qwen_vl, "qwen2_5_vl"),
}
GEMMA = {
    "head_dim": 32,
    "query_pre_attn_scalar": 12,
    "sliding_window": 8,
    "sliding_window_pattern": 2,
    "rope_local_base_freq": 15.0,
    "rope_scaling": {"rope_type": "linear", "factor": 2.0},
    "tie_word_embeddings": True,
}
TEXT = {
    "llama": partial(text_model, "llama", vocabularies.llama),
    "mistral": partial(text_model, "mistral", vocabularies.mistral, sliding_window=8),
    "qwen2": partial(text_model, "qwen2", vocabularies.qwen, seed=1),
    "qwen3": partial(text_model, "qwen3", vocabularies.qwen, head_dim=32),
    "phi3": partial(text_model, "phi3", vocabularies.phi3, sliding_window=8, partial_rotary_factor=0.75),
    "gemma3_text": partial(text_model, "gemma3_text", vocabularies.gemma, **GEMMA),
    "gpt2": _gpt2,
}
