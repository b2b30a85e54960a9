"""A GGUF file's tensors under the names, and in the order of rows, that they had in the checkpoint."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants

from ovgenai.export.checkpoints.gguf.header import Header, Tensor
from ovgenai.graphs.matrices import Integers
from ovgenai.settings import Settings

_Grid = tuple[np.ndarray, np.ndarray]
"""The scale of each group in a block, and the value of its level 0."""


def _half(blocks: np.ndarray, start: int) -> np.ndarray:
    return blocks[:, start : start + 2].copy().view(np.float16).astype(np.float32)


def _centred(zero: int) -> Callable[[np.ndarray], _Grid]:
    return lambda blocks: (_half(blocks, 0), -zero * _half(blocks, 0))


def _with_minimum(blocks: np.ndarray) -> _Grid:
    return _half(blocks, 0), _half(blocks, 2)


def _q2_k(blocks: np.ndarray) -> _Grid:
    return _half(blocks, 80) * (blocks[:, :16] & 15), -_half(blocks, 82) * (blocks[:, :16] >> 4)


def _q4_k(blocks: np.ndarray) -> _Grid:
    scales, minima = quants.Q4_K.get_scale_min(blocks[:, 4:16].copy())
    return _half(blocks, 0) * scales, -_half(blocks, 2) * minima


def _q6_k(blocks: np.ndarray) -> _Grid:
    scales = _half(blocks, 208) * blocks[:, 192:208].view(np.int8)
    return scales, -32 * scales


_FORMATS: dict[str, tuple[int, Callable[[np.ndarray], _Grid]]] = {
    **{"Q4_0": (4, _centred(8)), "Q5_0": (5, _centred(16)), "Q8_0": (8, _centred(128))},
    **{"Q4_1": (4, _with_minimum), "Q5_1": (5, _with_minimum)},
    **{"Q2_K": (2, _q2_k), "Q4_K": (4, _q4_k), "Q5_K": (5, _q4_k), "Q6_K": (6, _q6_k)},
}
"""The block formats whose integers are kept, with their bits.

Any other has no even grid or no scales that are read here, and is rounded again.
"""


def integers(data: np.ndarray, kind: int) -> Integers | None:
    """The integers of a block format, from the bytes of some rows."""
    form = GGMLQuantizationType(kind)
    if form.name not in _FORMATS:
        return None
    bits, read = _FORMATS[form.name]
    scales, lowest = (part.reshape(len(data), -1, 1) for part in read(data.reshape(-1, GGML_QUANT_SIZES[form][1])))
    # A group of equal values has no scale. Any will do, and its own value keeps the zero point whole.
    scales = np.where(scales != 0, scales, np.where(lowest != 0, -lowest, np.float32(1)))
    values = quants.dequantize(data, form).reshape(*scales.shape[:2], -1)
    levels = np.rint((values - lowest) / scales).clip(0, 2**bits - 1).astype(np.uint8)
    return Integers(levels, scales, -lowest / scales, bits)


_TOP = {
    **{"token_embd": "model.embed_tokens", "output_norm": "model.norm", "token_embd_norm": "model.embedding_norm"},
    **{"output": "lm_head", "per_layer_token_embd": "model.embed_tokens_per_layer"},
    **{"per_layer_model_proj": "model.per_layer_model_projection"},
    **{"per_layer_proj_norm": "model.per_layer_projection_norm"},
}
_MLP = ("gate", "up", "down")
_LAYER = {
    **{"attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm", "attn_output": "self_attn.o_proj"},
    **{f"attn_{name}": f"self_attn.{name}_proj" for name in ("q", "k", "v", "qkv")},
    **{f"attn_{name}_norm": f"self_attn.{name}_norm" for name in "qk"},
    **{f"ffn_{name}": f"mlp.{name}_proj" for name in _MLP},
    **{f"ffn_{name}_shexp": f"mlp.shared_expert.{name}_proj" for name in _MLP},
    **{"ffn_gate_inp": "mlp.gate", "ffn_gate_inp_shexp": "mlp.shared_expert_gate", "experts": "mlp.experts"},
    "post_attention_norm": "post_attention_layernorm",
}
_GEMMA = {
    **{"ffn_norm": "pre_feedforward_layernorm", "pre_ffw_norm_2": "pre_feedforward_layernorm_2"},
    **{f"post_ffw_norm{end}": f"post_feedforward_layernorm{end}" for end in ("", "_1", "_2")},
    **{"inp_gate": "per_layer_input_gate", "proj": "per_layer_projection", "post_norm": "post_per_layer_input_norm"},
    **{"ffn_gate_inp": "router.proj", "experts": "experts", "layer_output_scale.weight": "layer_scalar"},
    **{"ffn_gate_inp.scale": "router.scale", "ffn_down_exps.scale": "router.per_expert_scale"},
}
_QWEN3_5 = {
    **{"attn_qkv": "linear_attn.in_proj_qkv", "attn_gate": "linear_attn.in_proj_z", "ssm_a": "linear_attn.A_log"},
    **{"ssm_alpha": "linear_attn.in_proj_a", "ssm_beta": "linear_attn.in_proj_b", "ssm_norm": "linear_attn.norm"},
    **{"ssm_conv1d": "linear_attn.conv1d", "ssm_dt.bias": "linear_attn.dt_bias", "ssm_out": "linear_attn.out_proj"},
}
_OWN_NAMES = {
    **{"gemma3": _GEMMA, "gemma4": _GEMMA, "qwen35": _QWEN3_5, "qwen35moe": _QWEN3_5},
    "granitemoe": {"ffn_gate_inp": "block_sparse_moe.router", "experts": "block_sparse_moe.experts"},
    "phi3": {"ffn_up": "mlp.gate_up_proj"},
    "lfm2": {
        **{"attn_norm": "operator_norm", "ffn_norm": "ffn_norm", "attn_output": "self_attn.out_proj"},
        **{f"attn_{name}_norm": f"self_attn.{name}_layernorm" for name in "qk"},
        **{"ffn_gate": "feed_forward.w1", "ffn_up": "feed_forward.w3", "ffn_down": "feed_forward.w2"},
        **{f"shortconv.{name}": f"conv.{name}" for name in ("conv", "in_proj", "out_proj")},
    },
}
_PAIRED_ROPE = ("llama", "granite", "granitemoe", "mistral3", "smollm3")
"""Architectures whose queries and keys have the two values that turn together side by side."""
_NORMS_WITH_ONE = ("gemma3", "qwen35", "qwen35moe")
"""Architectures whose norms' gains are stored with the 1 that the model adds."""
_NAME = re.compile(r"(?:blk\.(?P<layer>\d+)\.)?(?P<module>.+?)(?P<ending>\.weight|\.bias|\.scale|)")


@dataclass(frozen=True)
class _View:
    tensor: Tensor
    rows: np.ndarray
    """The tensor's rows that the view has. A vector's values are its rows."""
    columns: np.ndarray | None = None
    """The checkpoint's column for each of the tensor's."""
    shape: tuple[int, ...] = ()
    """The shape of one row."""
    undo: Callable[[np.ndarray], np.ndarray] = np.asarray

    def part(self, rows: slice | np.ndarray) -> "_View":
        return replace(self, rows=self.rows[rows])


class GgufTensors:
    def __init__(self, header: Header, config: Settings) -> None:
        self._architecture = header.architecture
        self._config = config
        self._names = _LAYER | _OWN_NAMES.get(self._architecture, {})
        self._views: dict[str, _View] = {}
        for name, tensor in header.tensors.items():
            match = _NAME.fullmatch(name)
            assert match
            rows = np.arange(np.prod(tensor.shape[:-1]) if tensor.shape[1:] else tensor.shape[0])
            view = _View(tensor, rows, shape=tensor.shape[1:][-1:])
            if match["layer"] is None and not name.startswith("rope_"):  # those became settings
                self._add(_TOP.get(match["module"], match["module"]) + match["ending"], view)
            elif match["layer"] and int(match["layer"]) < config.count("num_hidden_layers"):
                for own, part in self._in_layer(match["module"], match["ending"], view):
                    self._add(f"model.layers.{match['layer']}.{own}", part)

    def _in_layer(self, module: str, ending: str, view: _View) -> Iterator[tuple[str, _View]]:
        names = self._names
        if module + ending in names:
            yield names[module + ending], view
        elif module.endswith("_exps"):
            kinds = module.removeprefix("ffn_").removesuffix("_exps").split("_")
            for index, rows in enumerate(view.rows.reshape(view.tensor.shape[0], len(kinds), -1)):
                for kind, own in zip(kinds, rows, strict=True):
                    yield f"{names['experts']}.{index}.{kind}_proj{ending}", view.part(own)
        elif module in ("attn_qkv_gate", "ssm_beta_alpha"):  # later converters join them
            prefix, first, second = module.split("_")
            size = self._config.count("linear_value_head_dim") if prefix == "attn" else 1
            cut = -size * self._config.count("linear_num_value_heads")
            yield names[f"{prefix}_{first}"] + ending, view.part(slice(cut))
            yield names[f"{prefix}_{second}"] + ending, view.part(slice(cut, None))
        else:
            yield names.get(module, module) + ending, view

    def _add(self, name: str, view: _View) -> None:
        if self._architecture in _PAIRED_ROPE and re.search(r"\.[qk]_proj\.", name):
            view = view.part(view.rows.reshape(-1, self._config.count("head_dim") // 2, 2).swapaxes(1, 2).ravel())
        if self._architecture in _NORMS_WITH_ONE and name.endswith("norm.weight") and "linear_attn" not in name:
            view = replace(view, undo=lambda values: values - 1)
        if name.endswith(("conv1d.weight", "conv.weight")):
            view = replace(view, shape=(1, *view.shape))
        if name.endswith("shared_expert_gate.weight") and not view.shape:
            view = replace(view, rows=view.rows[None], shape=view.tensor.shape)
        self._views[name] = self._with_grouped_heads(name, view) if "linear_attn" in name else view

    def _with_grouped_heads(self, name: str, view: _View) -> _View:
        """Puts the value heads in the checkpoint's order.

        In the checkpoint, the value heads that share a key head are neighbours. In the file they take turns.
        """
        if name.endswith("norm.weight"):
            return view
        heads, size = (self._config.count(f"linear_{key}") for key in ("num_value_heads", "value_head_dim"))
        size = 1 if len(view.rows) == heads else size
        order = np.arange(heads * size).reshape(-1, self._config.count("linear_num_key_heads"), size).swapaxes(0, 1)
        if name.endswith("out_proj.weight"):
            columns = np.argsort(order.ravel())
            return view if (np.diff(columns) == 1).all() else replace(view, columns=columns)
        first = len(view.rows) - order.size  # queries and keys come before
        view = view.part(np.append(np.arange(first), first + order))
        return replace(view, undo=lambda values: np.log(-values)) if name.endswith("A_log") else view

    def __iter__(self) -> Iterator[str]:
        return iter(self._views)

    def shape(self, name: str) -> tuple[int, ...]:
        return len(self._views[name].rows), *self._views[name].shape

    def read(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        view = self._views[name].part(rows)
        values = view.tensor.values(view.rows) if view.tensor.shape[1:] else view.tensor.values()[0, view.rows]
        values = values if view.columns is None else values[:, np.argsort(view.columns)]
        return view.undo(values.reshape(-1, *view.shape))

    def integers(self, name: str, rows: slice) -> Integers | None:
        view = self._views[name].part(rows)
        found = integers(view.tensor.rows(view.rows), view.tensor.kind) if view.tensor.shape[1:] else None
        return found and found._replace(order=view.columns)
