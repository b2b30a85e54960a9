"""Tiny CLM and KEV models in their makers' layouts, and the plain torch computations that they stand for."""

import math
from functools import cache, partial

import torch
import transformers as tf
from torch.nn import functional

from tests.support import layouts, tiny, vocabularies

DELIMITERS = [f"<|{name}|>" for name in ("fim_prefix", "fim_middle", "box_start", "box_end", "fim_suffix")]
TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def vocabulary():
    tokenizer = vocabularies.qwen()
    tokenizer.add_tokens(DELIMITERS)  # as released, some are not special
    return tokenizer


def _backbone(folder, overflows):
    base = tiny.text_model("qwen3", vocabulary, folder / "base", head_dim=32, max_position_embeddings=2500)
    if overflows:  # the same function, with values beyond f16
        tensors = layouts.read_tensors(base)
        tensors["model.layers.0.self_attn.v_proj.weight"] *= 2**20
        tensors["model.layers.0.self_attn.o_proj.weight"] /= 2**20
        layouts.write_tensors(base, tensors)
    torch.manual_seed(0)
    return base


def _layer(name, out, inputs, gain=1):
    return {f"{name}.weight": torch.randn(out, inputs) * gain * inputs**-0.5, f"{name}.bias": 0.05 * torch.randn(out)}


def write_clm_heads(folder, base, size=96):
    def head():
        norm = {"norms.0.weight": 1 + 0.2 * torch.randn(48), "norms.0.bias": 0.1 * torch.randn(48)}
        return _layer("inp", 48, size, 10) | _layer("hidden.0", 48, 48) | norm | _layer("out", 32, 48)

    config = {"width": 48, "depth": 3, "projection_dim": 512, "hidden_size": size, "activation": "gelu"}
    config |= {"layernorm": True, "residual": False, "model": str(base)}
    saved = {"state_head": head(), "action_head": head(), "logit_scale": torch.tensor(2.5), "cfg": config}
    torch.save(saved | {"projection_dim": 32}, folder / "CLM_v0.1-tiny.pt")
    return folder


def clm(folder, *, overflows=False):
    return write_clm_heads(folder, _backbone(folder, overflows))


def write_kev_head(folder, base, size=96):
    saved = {"base": str(base), "base_revision": None, "head": _layer("q", 16, size) | _layer("k", 16, size)}
    saved |= {"head_dim": 16, "temperature": 0.7, "lora": 4, "option_isolation": False, "special_embeddings": False}
    torch.save(saved | {"weights_dtype": "fp32"}, folder / "head.pt")
    return folder


def kev(folder, *, overflows=False):
    import peft

    base = _backbone(folder, overflows)
    config = peft.LoraConfig(
        r=4, lora_alpha=8, target_modules=TARGETS[:2] if overflows else TARGETS, init_lora_weights=False
    )
    peft.get_peft_model(tf.AutoModel.from_pretrained(base), config).save_pretrained(folder)
    return write_kev_head(folder, base)


@cache
def _load(folder):
    import peft

    model = tf.AutoModel.from_pretrained(folder / "base")
    model = peft.PeftModel.from_pretrained(model, folder) if (folder / "head.pt").exists() else model
    return model, tf.AutoTokenizer.from_pretrained(folder / "base"), torch.load(next(folder.glob("*.pt")))


def _linear(x, tensors, name):
    return functional.linear(x, tensors[f"{name}.weight"], tensors[f"{name}.bias"])


@torch.no_grad()
def clm_probabilities(folder, state, options, temperature=1.0):
    model, tokenizer, saved = _load(folder)

    def vector(text, head):
        ids = tokenizer(text, add_special_tokens=False, split_special_tokens=True).input_ids[-2048:]
        x = functional.normalize(model(input_ids=torch.tensor([ids])).last_hidden_state[0, -1], dim=0)
        x = _linear(functional.gelu(_linear(x, head, "inp")), head, "hidden.0")
        x = functional.gelu(functional.layer_norm(x, [len(x)], head["norms.0.weight"], head["norms.0.bias"]))
        return functional.normalize(_linear(x, head, "out"), dim=0)

    cosines = torch.stack([vector(text, saved["action_head"]) for text in options]) @ vector(state, saved["state_head"])
    return (saved["logit_scale"].exp().clamp(max=100) * cosines / temperature).softmax(0).tolist()


def kev_row(tokenizer, state, instructions, options):
    """One whole row's ids, and the places of each option's end."""
    first, ask, start, end, decide = tokenizer.convert_tokens_to_ids(DELIMITERS)
    ids, ends = [first, *tokenizer.encode(state), ask, *tokenizer.encode(instructions)], []
    for option in options:
        ids += [start, *tokenizer.encode(option), end]
        ends.append(len(ids) - 1)
    return [*ids, decide], ends


def pointed(hidden, ends, saved):
    logits = _linear(hidden[ends], saved["head"], "k") @ _linear(hidden[-1], saved["head"], "q")
    return (logits / math.sqrt(saved["head_dim"]) / saved["temperature"]).softmax(0).tolist()


@torch.no_grad()
def kev_probabilities(folder, state, instructions, options):
    model, tokenizer, saved = _load(folder)
    ids, ends = kev_row(tokenizer, state, instructions, options)
    return pointed(model(input_ids=torch.tensor([ids])).last_hidden_state[0], ends, saved)


def roberta(folder, *, labels=None):
    tokenizer = vocabularies.mistral()
    sizes = {
        key: tiny.TOWER[key] for key in ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    }
    config = tf.XLMRobertaConfig(vocab_size=len(tokenizer), max_position_embeddings=66, initializer_range=0.2, **sizes)
    config.pad_token_id, config.num_labels = 1, labels or 2
    torch.manual_seed(0)
    (tf.AutoModelForSequenceClassification if labels else tf.AutoModel).from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


OTHERS = {"clm": clm, "kev": kev, "bert": partial(roberta, labels=2), "bert-embedder": roberta}
