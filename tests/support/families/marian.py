"""Tiny MarianMT checkpoints, and tiny models in Marian's own layout."""

import io
import json
from types import SimpleNamespace

import numpy as np
import sentencepiece
import torch
import transformers as tf
import yaml

from tests.support import tiny

ENGLISH = [
    "The cat sat on the mat.",
    "Why?",
    "Dr. Smith drinks coffee with milk, and reads the paper in the garden every morning.",
    "What is in the cup?",
    "No, it is 1.0 or null.",
    "She walks to the quiet old bridge.",
]
_GERMAN = ["Die Katze saß auf der Matte.", "Warum trinkt er jeden Morgen Kaffee mit Milch?", "Was ist in der Tasse?"]
_ENDING = {"student": 0.5, "two": 2.0, "opus": 2.5}
"""The bias of the end token under which answers have different lengths."""


def train_pieces(path, texts, size, **options):
    """With Marian's ids for the end and the unknown piece."""
    model, ids = io.BytesIO(), {"eos_id": 0, "unk_id": 1, "bos_id": -1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        vocab_size=size,
        model_type="bpe",
        minloglevel=2,
        num_threads=1,
        **ids,
        **options,
    )
    path.write_bytes(model.getvalue())
    loaded = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [loaded.id_to_piece(index) for index in range(size)]


def _numbered(*pieces):
    """In another order than SentencePiece's own, as in released models."""
    ordered = ["</s>", "<unk>", *sorted(set(pieces) - {"</s>", "<unk>"})]
    return {piece: index for index, piece in enumerate(ordered)}


def _both_vocabularies(folder):
    return train_pieces(folder / "source.spm", ENGLISH, 110), train_pieces(folder / "target.spm", _GERMAN, 80)


def build(folder, separate=False):
    """The separate form is also saved as the oldest releases were: pickled, with every copy, and no generation file."""
    source, target = _both_vocabularies(folder)
    tables = [_numbered(*source), _numbered(*target)] if separate else [_numbered(*source, *target, ">>de<<", ">>nl<<")]
    for name, table in zip(("vocab.json", "target_vocab.json"), tables, strict=False):
        table["<pad>"] = len(table)
        (folder / name).write_text(json.dumps(table), encoding="utf-8")
    files = [str(folder / name) for name in ("source.spm", "target.spm", "vocab.json", "target_vocab.json")]
    tokenizer = tf.MarianTokenizer(*files[: 2 + len(tables)], source_lang="en", separate_vocabs=separate)
    sides = {"layers": 2, "attention_heads": 4, "ffn_dim": 48}
    sizes = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in sides.items()}
    sizes |= {"d_model": 32, "max_position_embeddings": 64}
    sizes |= {"vocab_size": len(tables[0]), "decoder_vocab_size": len(tables[-1])}
    ties = dict.fromkeys(("share_encoder_decoder_embeddings", "tie_word_embeddings"), not separate)
    pad = tables[-1]["<pad>"]
    ids = {"pad_token_id": pad, "decoder_start_token_id": pad, "eos_token_id": 0, "forced_eos_token_id": 0}
    model = tf.MarianMTModel(tf.MarianConfig(**sizes, **ties, **ids, scale_embedding=True, activation_function="swish"))
    with torch.no_grad():
        places = model.model.encoder.embed_positions.weight.clone()
        tiny.randomise(model, SimpleNamespace(added_tokens_decoder=[len(tables[-1])]), 0)
        for side in (model.model.encoder, model.model.decoder):
            side.embed_positions.weight.copy_(places)
        for layer in model.model.decoder.layers:  # or a part that never changes would choose every token
            layer.fc2.weight.sub_(layer.fc2.weight.mean(1, keepdim=True)).mul_(3)
            for attention in (layer.self_attn, layer.encoder_attn):
                attention.out_proj.weight *= 0.4
        model.final_logits_bias.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
        # Answers end, at different lengths, and padding must be ruled out.
        model.final_logits_bias[0, [0, pad]] = torch.tensor([1.5 if separate else 1.0, 3.0])
    options = {"num_beams": 3, "max_length": 24, "bad_words_ids": [[pad]], "renormalize_logits": True}
    tokenizer.save_pretrained(folder)
    if separate:
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
        (folder / "config.json").write_text(json.dumps(model.config.to_dict() | options), encoding="utf-8")
    else:
        model.generation_config = tf.GenerationConfig(**ids, **options)
        model.save_pretrained(folder)
    return folder


def build_own(folder, kind="student"):
    """A Bergamot `student`, one with `two` vocabularies and tied layers, or an `opus` model with self-attention."""
    config = {"type": "transformer", "dim-emb": 32, "enc-depth": 2, "dec-depth": 2, "transformer-heads": 4}
    config |= {"transformer-dim-ffn": 48, "transformer-ffn-depth": 2, "transformer-ffn-activation": "relu"}
    config |= {"transformer-preprocess": "", "transformer-postprocess": "dan", "transformer-postprocess-emb": "d"}
    config |= {"transformer-decoder-autoreg": "rnn", "dec-cell": "ssru", "tied-embeddings-all": kind != "two"}
    if kind == "student":
        words = [len(train_pieces(folder / "vocab.ende.spm", ENGLISH + _GERMAN, 150))] * 2
    elif kind == "two":
        sides = (("src", ENGLISH, 110), ("trg", _GERMAN, 80))
        words = [len(train_pieces(folder / f"{side}vocab.ende.spm", *rest)) for side, *rest in sides]
        config |= {"transformer-ffn-activation": "gelu", "transformer-tied-layers": [1, 1]}
    else:
        table = _numbered(*(piece for side in _both_vocabularies(folder) for piece in side), "no", "null", "1.0")
        keys = (key if key.isalpha() and key != "null" else json.dumps(key, ensure_ascii=False) for key in table)
        lines = (f"{key}: {index}\n" for index, key in enumerate(keys))
        (folder / "opus.vocab.yml").write_text("".join(lines), encoding="utf-8")
        decoder = {"models": ["model.npz"], "vocabs": ["opus.vocab.yml"] * 2, "beam-size": 6, "normalize": 0.6}
        (folder / "decoder.yml").write_text(yaml.safe_dump(decoder), encoding="utf-8")
        words = [len(table)] * 2
        config |= {"transformer-decoder-autoreg": "self-attention", "dec-cell": "gru"}
        config |= {"transformer-ffn-activation": "swish"}
    save_own(folder / "model.npz", config | {"dim-vocabs": words}, _own_tensors(kind, words))
    return folder


def save_own(path, config, tensors):
    np.savez(path, **tensors, **{"special:model.yml": np.frombuffer(yaml.safe_dump(config).encode() + b"\0", np.int8)})


def load_own(path):
    with np.load(path) as file:
        tensors = dict(file)
    return yaml.safe_load(tensors.pop("special:model.yml")[:-1].tobytes()), tensors


def _own_tensors(kind, words):
    rng, tensors = np.random.default_rng(0), {}

    def dense(name, suffix, rows=32, columns=32):
        tensors[f"{name}_W{suffix}"] = rng.normal(0, (1.6 if suffix in "qk" else 1) * rows**-0.5, (rows, columns))
        tensors[f"{name}_b{suffix}"] = rng.normal(0, 0.1, (1, columns))

    def norm(name):
        tensors[f"{name}_ln_scale"] = rng.normal(1, 0.25, (1, 32)) * rng.choice([-1, 1], (1, 32))
        tensors[f"{name}_ln_bias"] = rng.normal(0, 0.1, (1, 32))

    for layer in ("encoder_l1", "encoder_l2", "decoder_l1", "decoder_l2")[: 3 if kind == "two" else 4]:
        is_recurrent = layer.startswith("decoder") and kind != "opus"
        for block in ["self"] * (not is_recurrent) + ["context"] * layer.startswith("decoder"):
            for suffix in "qkvo":
                dense(f"{layer}_{block}", suffix)
            norm(f"{layer}_{block}_Wo")
        if is_recurrent:
            dense(f"{layer}_rnn", "f")
            tensors[f"{layer}_rnn_W"] = rng.normal(0, 0.15, (32, 32))
            norm(f"{layer}_rnn_ffn")
        dense(f"{layer}_ffn", "1", 32, 48)
        dense(f"{layer}_ffn", "2", 48, 32)
        norm(f"{layer}_ffn_ffn")
        if layer.startswith("decoder"):  # as in `build`
            tensors[f"{layer}_ffn_W2"] = 3 * (tensors[f"{layer}_ffn_W2"] - tensors[f"{layer}_ffn_W2"].mean(0))
            for name in tensors.keys() & {f"{layer}_self_Wo", f"{layer}_context_Wo"}:
                tensors[name] *= 0.4
    tables = {"encoder_Wemb": words[0], "decoder_Wemb": words[1], "decoder_ff_logit_out_Wt": words[1]}
    for name, rows in (tables if kind == "two" else {"Wemb": words[0]}).items():
        tensors[name] = rng.normal(0, 0.3, (rows, 32))
    tensors["decoder_ff_logit_out_b"] = bias = rng.normal(0, 0.1, (1, words[1]))
    bias[0, :2] = _ENDING[kind], 3  # answers end, and the unknown piece must be ruled out
    return {name: values.astype(np.float32) for name, values in tensors.items()}


OTHERS = {"marian": build, "marian-npz": build_own}
