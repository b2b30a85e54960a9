"""A Marian .npz, read as a checkpoint with transformers' config and tensor names."""

import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
import yaml  # type: ignore[import-untyped, unused-ignore]

from ovgenai.errors import ModelError
from ovgenai.families.translation import OWN
from ovgenai.package.tensors import UNQUANTISED
from ovgenai.settings import Settings

_CONFIG = "special:model.yml"
_POSITIONS = 512
"""The number of positions. Sinusoids have no end, so this is the number that transformers' conversions use."""
_DAMAGE = (OSError, ValueError, EOFError, BadZipFile, zlib.error)
_FIXED: dict[str, tuple[Any, ...]] = {
    "type": ("transformer",),
    "transformer-preprocess": ("", "d"),
    "transformer-postprocess": ("dan", "an"),
    "transformer-postprocess-emb": ("d", ""),
    "transformer-postprocess-top": ("", "d"),
    "transformer-ffn-depth": (2,),
    "transformer-decoder-ffn-depth": (0, 2),
    "lemma-dim-emb": (0,),
    **dict.fromkeys(("transformer-no-projection", "transformer-train-position-embeddings"), (False,)),
    **dict.fromkeys(("transformer-rnn-projection", "right-left", "ulr"), (False,)),
}
_UNUSED = re.compile(r"^special:|^decoder_c_tt$|_QuantMultA$")
_TRANSPOSED = re.compile(r"_W[qkvof12]?$")


def read_yaml(text: bytes, origin: str, *, as_strings: bool = False) -> Settings:
    """A vocabulary is read `as_strings`, since `no` and `1.0` are pieces there."""
    try:
        values = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader) if as_strings else yaml.SafeLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ModelError(f"{origin} is not valid YAML ({' '.join(str(error).split())}). Copy it again.") from error
    if not isinstance(values, dict):
        raise ModelError(f"{origin} must hold a YAML mapping. Copy it again.")
    return Settings(values, origin)


class Archive:
    def __init__(self, arrays: Mapping[str, np.ndarray], origin: str) -> None:
        self._arrays = arrays
        self.origin = origin
        stored = set(arrays)
        if _CONFIG not in stored:
            raise ModelError(f"{origin} has no entry {_CONFIG}, so it is not a model that Marian saved.")
        self._own = own = read_yaml(self._load(_CONFIG).tobytes().replace(b"\0", b""), f"{origin} ({_CONFIG})")
        for key, implemented in _FIXED.items():
            own.choice(key, *implemented)
        self.is_recurrent = own.choice("transformer-decoder-autoreg", "self-attention", "rnn") == "rnn"
        if self.is_recurrent:
            own.with_defaults({"dec-cell": "gru"}).choice("dec-cell", "ssru")
            own.choice("layer-normalization", False)
        self.config = self._config()
        self._names = dict(self._tensor_names(stored))
        if missing := set(self._names.values()) - stored:
            raise ModelError(f"{origin} has no tensor {min(missing)}, which its {_CONFIG} calls for.")
        if left := [name for name in stored - set(self._names.values()) if not _UNUSED.search(name)]:
            raise ModelError(f"{origin} has {len(left)} tensors that ovgenai does not implement, such as {min(left)}.")

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[Self]:
        with path.open("rb") as file:
            try:
                arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            except _DAMAGE as error:
                raise ModelError(f"{path} is damaged or not an .npz file. Copy or download it again.") from error
            yield cls(arrays, str(path))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def shape(self, name: str) -> tuple[int, ...]:
        return self.read(name).shape

    def integers(self, name: str, rows: slice) -> None:
        """A quantised model is refused."""

    def read(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        stored = self._names[name]
        values = self._load(stored)
        if values.dtype.kind != "f":
            raise ModelError(f"{self.origin}: tensor {stored} is already quantised ({values.dtype}). {UNQUANTISED}")
        if _TRANSPOSED.search(stored):
            values = values.T
        elif name.endswith((".bias", "layer_norm.weight")):
            values = values.ravel()
        return np.atleast_1d(values)[rows].astype(np.float32, copy=False)

    def _load(self, name: str) -> np.ndarray:
        try:
            return np.asarray(self._arrays[name])
        except _DAMAGE as error:
            raise ModelError(f"{self.origin}: cannot read {name} ({error}). Copy or download it again.") from error

    def _config(self) -> dict[str, Any]:
        own = self._own
        words = own.get("dim-vocabs", list)
        if len(words) != 2 or not all(type(count) is int and count > 0 for count in words):
            raise own.error("dim-vocabs", f"is {words}; ovgenai implements one source and one target vocabulary")
        ties_all = own.get("tied-embeddings-all", bool, False)
        inner = own.count("transformer-dim-ffn")
        return {
            "model_type": "marian",
            "vocab_size": words[0],
            "decoder_vocab_size": words[1],
            "d_model": own.count("dim-emb"),
            "max_position_embeddings": _POSITIONS,
            "encoder_layers": own.count("enc-depth"),
            "decoder_layers": own.count("dec-depth"),
            "encoder_attention_heads": own.count("transformer-heads"),
            "decoder_attention_heads": own.count("transformer-heads"),
            "encoder_ffn_dim": inner,
            "decoder_ffn_dim": own.get("transformer-decoder-dim-ffn", int, 0) or inner,
            "activation_function": own.choice("transformer-ffn-activation", "swish", "relu", "gelu"),
            "scale_embedding": True,
            "share_encoder_decoder_embeddings": ties_all or own.get("tied-embeddings-src", bool, False),
            "tie_word_embeddings": ties_all or own.get("tied-embeddings", bool, False),
            OWN: {
                "decoder_cell": "ssru" if self.is_recurrent else "self-attention",
                "layer_norm_eps": 1e-6,
                "starts_from_zeros": True,
                "full_frequency_range": True,
            },
        }

    def _tensor_names(self, stored: set[str]) -> Iterator[tuple[str, str]]:
        """Each tensor's name in transformers and in Marian."""
        config = self.config
        if config["share_encoder_decoder_embeddings"]:
            yield "model.shared.weight", "Wemb"
        else:
            yield from ((f"model.{side}.embed_tokens.weight", f"{side}_Wemb") for side in ("encoder", "decoder"))
        if not config["tie_word_embeddings"]:
            older = "decoder_ff_logit_out_W"
            yield "lm_head.weight", older if older in stored else f"{older}t"
        if "decoder_ff_logit_out_b" in stored or not self._own.get("output-omit-bias", bool, False):
            yield "final_logits_bias", "decoder_ff_logit_out_b"
        tied = self._own.get("transformer-tied-layers", list, [])
        if len(tied) not in (0, config["decoder_layers"]):
            raise self._own.error("transformer-tied-layers", f"is {tied}, which does not match dec-depth")
        decoder = (_SSRU if self.is_recurrent else _SELF) | _CONTEXT
        for side, names, numbers in (("encoder", _SELF, []), ("decoder", decoder, tied)):
            for index, number in enumerate(numbers or range(1, min(config[f"{side}_layers"], len(stored)) + 1)):
                for name, own in (names | _FEED_FORWARD).items():
                    yield f"model.{side}.layers.{index}.{name}", f"{side}_l{number}_{own}"


def _linear(name: str, own: str, suffix: str) -> dict[str, str]:
    return {f"{name}.weight": f"{own}_W{suffix}", f"{name}.bias": f"{own}_b{suffix}"}


def _norm(name: str, own: str) -> dict[str, str]:
    return {f"{name}_layer_norm.weight": f"{own}_ln_scale", f"{name}_layer_norm.bias": f"{own}_ln_bias"}


def _attention(name: str, own: str) -> dict[str, str]:
    names = _norm(name, f"{own}_Wo")
    for part in ("q", "k", "v", "out"):
        names |= _linear(f"{name}.{part}_proj", own, part[0])
    return names


_SELF = _attention("self_attn", "self")
_CONTEXT = _attention("encoder_attn", "context")
_FEED_FORWARD = _linear("fc1", "ffn", "1") | _linear("fc2", "ffn", "2") | _norm("final", "ffn_ffn")
_SSRU = {"ssru.input.weight": "rnn_W"} | _linear("ssru.forget", "rnn", "f") | _norm("self_attn", "rnn_ffn")
