"""Embedders that see both ways (EmbeddingGemma, LFM2's, ModernBERT), and those with a tower for pictures."""

from functools import partial
from itertools import pairwise

import torch
import transformers as tf
from safetensors.torch import save_file

from tests.support import layouts, tiny, vocabularies
from tests.support.families import lfm2
from tests.support.families.qwen3_retrieval import ending_vocabulary

_SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3, "num_attention_heads": 4}


def pooled(folder, mode, dense=()):
    """Writes sentence-transformers' files. `dense` has the widths before, between and after its Dense modules."""
    layers = list(pairwise(dense))
    kinds = ["Transformer", "Pooling", *["Dense"] * len(layers), "Normalize"]
    paths = ["", *(f"{index}_{kind}" for index, kind in enumerate(kinds) if index)]
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (path, kind) in enumerate(zip(paths, kinds, strict=True))
    ]
    layouts.write_json(folder / "modules.json", modules)
    (folder / paths[1]).mkdir()
    modes = {"pooling_mode_mean_tokens": False, f"pooling_mode_{mode}": True}
    layouts.write_json(folder / paths[1] / "config.json", {"word_embedding_dimension": 96} | modes)
    generator = torch.Generator().manual_seed(0)
    for path, (inputs, outputs) in zip(paths[2:], layers, strict=False):
        (folder / path).mkdir()
        config = {"in_features": inputs, "out_features": outputs, "bias": False}
        layouts.write_json(
            folder / path / "config.json", config | {"activation_function": "torch.nn.modules.linear.Identity"}
        )
        save_file(
            {"linear.weight": torch.randn(outputs, inputs, generator=generator)}, folder / path / "model.safetensors"
        )
    return folder


def _bare(folder, architecture):
    layouts.rename_tensors(folder, lambda name: name.removeprefix("model."))
    with layouts.edited_json(folder / "config.json") as config:
        config["architectures"] = [architecture]


def embedding_gemma(folder):
    own = {"use_bidirectional_attention": True, "sliding_window": 8, "head_dim": 16, "tie_word_embeddings": True}
    tiny.text_model(
        "gemma3_text", vocabularies.gemma, folder, layer_types=["sliding_attention", "full_attention"], **own
    )
    _bare(folder, "Gemma3TextModel")
    return pooled(folder, "mean_tokens", (96, 160, 80))


def lfm2_embedder(folder):
    tiny.text_model("lfm2", lfm2.vocabulary, folder, tie_word_embeddings=True, **lfm2.DECODER)
    _bare(folder, "Lfm2BidirectionalModel")
    with layouts.edited_json(folder / "config.json") as config:
        config["auto_map"] = {"AutoModel": "modeling_lfm2_bidirectional.Lfm2BidirectionalModel"}
    return pooled(folder, "cls_token")


@torch.no_grad()
def _save(folder, model, tokenizer):
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        is_gain = weight.ndim == 1 and name.endswith("weight")
        weight.normal_(is_gain, 1.5 * weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.2, generator=generator)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def modernbert(model_class, folder, **overrides):
    tokenizer = vocabularies.llama()
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer.chat_template = None
    ids = dict.fromkeys(("pad", "bos", "eos", "cls", "sep"), tokenizer.pad_token_id)
    config = tf.ModernBertConfig(
        vocab_size=len(tokenizer),
        **_SIZES | {"local_attention": 8, "global_rope_theta": 40.0, "local_rope_theta": 15.0} | overrides,
        **{f"{name}_token_id": value for name, value in ids.items()},
    )
    return _save(folder, model_class(config), tokenizer)


def dual(kind, processor, folder):
    tokenizer = ending_vocabulary()
    end = tokenizer.convert_tokens_to_ids("<|endoftext|>")
    tokenizer.pad_token = "<|im_start|>"
    text = _SIZES | {
        "vocab_size": len(tokenizer),
        "max_position_embeddings": 64,
        "bos_token_id": 0,
        "eos_token_id": end,
    }
    vision = _SIZES | {"patch_size": 8} | ({"num_patches": 16} if kind == "siglip2" else {"image_size": 32})
    config = tf.AutoConfig.for_model(kind, text_config=text, vision_config=vision)
    processor().save_pretrained(folder)
    return _save(folder, tf.AutoModel.from_config(config), tokenizer)


OTHERS = {
    "embeddinggemma": embedding_gemma,
    "lfm2-embedder": lfm2_embedder,
    "modernbert-embedder": lambda folder: pooled(modernbert(tf.ModernBertModel, folder), "mean_tokens"),
    "modernbert-reranker": partial(modernbert, tf.ModernBertForSequenceClassification, num_labels=1),
    "clip": partial(dual, "clip", partial(tf.CLIPImageProcessor, size=36, crop_size=32)),
    "siglip": partial(dual, "siglip", partial(tf.SiglipImageProcessor, size={"height": 32, "width": 32})),
    "siglip2": partial(dual, "siglip2", partial(tf.Siglip2ImageProcessor, patch_size=8, max_num_patches=30)),
}
