"""Rotary position embeddings (RoPE), with the scalings that checkpoints use to reach past their training length."""

import math
from dataclasses import dataclass

import numpy as np
import openvino.opset15 as op

from ovgenai.graphs.ops import Node, dim, f32, i64, permute, pick, reshape, shape, unsqueeze
from ovgenai.settings import Settings

# "dynamic" only differs past max_position_embeddings, which is where we stop.
_KINDS = ("default", "mrope", "dynamic", "linear", "llama3", "yarn", "longrope", "proportional")
_KNOWN_KEYS = {
    *("rope_type", "type", "rope_theta", "partial_rotary_factor", "mrope_section", "mrope_interleaved"),
    *("factor", "attention_factor", "original_max_position_embeddings", "low_freq_factor", "high_freq_factor"),
    *("beta_fast", "beta_slow", "truncate", "finetuned", "short_factor", "long_factor"),
    *("mscale", "mscale_all_dim", "max_position_embeddings"),
}
_TRAINED = "original_max_position_embeddings"


@dataclass(frozen=True)
class Rope:
    frequencies: tuple[float, ...]
    gain: float = 1.0
    sections: tuple[int, ...] = ()
    """How many frequencies each axis drives, for positions with several axes (time, row, column)."""
    switch: int | None = None
    """LongRoPE: a call that reaches past this many positions uses `long_frequencies` for all its tokens."""
    long_frequencies: tuple[float, ...] = ()
    is_interleaved: bool = False
    """The axes take the frequencies in turn, and the first also takes those that the others leave."""

    def tables(self, positions: Node) -> tuple[Node, Node]:
        """cos and sin `[batch, 1, tokens, size]` for positions `[batch, tokens]` or `[axes, batch, tokens]`.

        The GPU plugin keeps positions in f32, and the NPU plugin swaps in a table, only for this order of nodes. Even
        the Broadcast, which the MatMul does not need, is in their patterns.
        """
        count = len(self.frequencies)
        axes = [len(self.sections)] * bool(self.sections)
        form = shape(*axes, dim(positions, len(axes)), count, 1)
        frequencies = op.broadcast(self._frequencies(positions), form, broadcast_spec="BIDIRECTIONAL")
        angles = op.matmul(frequencies, op.convert(unsqueeze(positions, len(axes) + 1), "f32"), False, False)
        if self.sections:  # a Gather, since the GPU would leave a mask's constants in f16
            own = self._driving_axes() * count + np.arange(count)
            angles = pick(reshape(permute(angles, 1, 3, 0, 2), 0, 0, len(self.sections) * count), own, axis=2)
        else:
            angles = permute(angles, 0, 2, 1)
        angles = op.concat([angles, angles], -1)
        cos, sin = (table if self.gain == 1 else table * f32(self.gain) for table in (op.cos(angles), op.sin(angles)))
        return reshape(cos, 0, 1, -1, 2 * count), reshape(sin, 0, 1, -1, 2 * count)

    def _frequencies(self, positions: Node) -> Node:
        usual = f32(np.reshape(self.frequencies, (1, -1, 1)))
        if self.switch is None:
            return usual
        is_long = op.greater_equal(op.reduce_max(reshape(positions, -1), i64(0)), i64(self.switch))
        return op.select(is_long, f32(np.reshape(self.long_frequencies, (1, -1, 1))), usual)

    def _driving_axes(self) -> np.ndarray:
        """The axis of each frequency."""
        if not self.is_interleaved:
            return np.repeat(np.arange(len(self.sections)), self.sections)
        turn, axis = np.divmod(np.arange(len(self.frequencies)), len(self.sections))
        return np.where(turn < np.take(self.sections, axis), axis, 0)


def base_frequencies(size: int, theta: float) -> np.ndarray:
    return 1 / theta ** (np.arange(0, size, 2) / size)


def scaling_key(config: Settings) -> str:
    return "rope_parameters" if "rope_parameters" in config else "rope_scaling"


def read_rope(
    config: Settings,
    head_size: int,
    *,
    longrope_names: tuple[str, ...] = (),
    layer_kind: str = "",
    own_keys: tuple[str, ...] = (),
) -> Rope:
    """Reads a config's RoPE.

    transformers 4 writes `rope_theta` and `rope_scaling`; 5 joins them in `rope_parameters`.

    With `layer_kind`, the latter has a section for each kind of layer. `longrope_names` are older names of LongRoPE.
    `own_keys` are those that the family implements itself.
    """
    scaling = config.section(scaling_key(config))
    if layer_kind and "rope_parameters" in config:
        scaling.get(layer_kind, dict)
        scaling = scaling.section(layer_kind)
    if unknown := [key for key in scaling.values if key in scaling and key not in (*_KNOWN_KEYS, *own_keys)]:
        raise scaling.error(unknown[0], "is not implemented in ovgenai")
    theta = scaling.get("rope_theta", float, config.get("rope_theta", float, 10000.0))
    share = scaling.get("partial_rotary_factor", float, config.get("partial_rotary_factor", float, 1.0))
    size = int(head_size * share)
    if size % 2 or not 0 < size <= head_size:
        raise config.error("partial_rotary_factor", f"and head_dim make RoPE turn {size} of {head_size} values")
    frequencies = base_frequencies(size, theta)
    gain = 1.0
    kind = scaling.choice("rope_type" if "rope_type" in scaling else "type", *dict.fromkeys(_KINDS + longrope_names))
    if kind in ("longrope", *longrope_names):
        scaling.choice("mrope_section", None)
        return _longrope(frequencies, scaling, config)
    if kind == "linear":
        frequencies /= scaling.get("factor", float)
    elif kind == "proportional":  # the whole head's frequencies, of which the slower ones stand still
        frequencies = base_frequencies(head_size, theta) * (np.arange(head_size // 2) < size // 2)
        frequencies /= scaling.get("factor", float, 1.0)
    elif kind == "llama3":
        frequencies = _llama3(frequencies, scaling)
    elif kind == "yarn":
        frequencies, gain = _yarn(frequencies, scaling, theta, config.count("max_position_embeddings"))
    sections = tuple(scaling.get("mrope_section", list, []))
    if sections and sum(sections) != len(frequencies):
        raise scaling.error("mrope_section", f"adds up to {sum(sections)}, not to {len(frequencies)}")
    return Rope(
        tuple(frequencies.tolist()), gain, sections, is_interleaved=scaling.get("mrope_interleaved", bool, False)
    )


def _blend(frequencies: np.ndarray, factor: float, unscaled_share: np.ndarray) -> np.ndarray:
    share = unscaled_share.clip(0, 1)
    return frequencies * (share + (1 - share) / factor)


def _llama3(frequencies: np.ndarray, scaling: Settings) -> np.ndarray:
    turns = scaling.count(_TRAINED) * frequencies / (2 * math.pi)
    low = scaling.get("low_freq_factor", float)
    high = scaling.get("high_freq_factor", float)
    return _blend(frequencies, scaling.get("factor", float), (turns - low) / (high - low))


def _yarn(frequencies: np.ndarray, scaling: Settings, theta: float, context: int) -> tuple[np.ndarray, float]:
    factor = scaling.get("factor", float)
    trained = scaling.count(_TRAINED, context)
    fast, slow = (
        len(frequencies) * math.log(trained / (2 * math.pi * scaling.get(key, float, turns)), theta)
        for key, turns in (("beta_fast", 32.0), ("beta_slow", 1.0))
    )
    if scaling.get("truncate", bool, True):
        fast, slow = math.floor(fast), math.ceil(slow)
    first = max(fast, 0)
    last = min(slow, 2 * len(frequencies) - 1)
    share = 1 - (np.arange(len(frequencies)) - first) / (last - first or 1e-3)
    scales = [scaling.get(key, float, 0.0) for key in ("mscale", "mscale_all_dim")]
    own, overall = (1 + 0.1 * scale * math.log(max(factor, 1)) for scale in (scales if all(scales) else (1, 0)))
    gain = scaling.get("attention_factor", float, own / overall)
    return _blend(frequencies, factor, share), gain


def _longrope(frequencies: np.ndarray, scaling: Settings, config: Settings) -> Rope:
    def divided(key: str) -> tuple[float, ...]:
        factors = scaling.get(key, list)
        if len(factors) != len(frequencies) or not all(type(x) in (int, float) and x > 0 for x in factors):
            raise scaling.error(key, f"must be a list of {len(frequencies)} positive numbers")
        return tuple((frequencies / factors).tolist())

    context = config.count("max_position_embeddings")
    if "rope_parameters" in config:
        trained = config.count(_TRAINED, scaling.count(_TRAINED, context))
        factor = scaling.get("factor", float, context / trained)
    else:  # transformers 4 reads the trained length only from the top, and then ignores `factor`
        trained = config.count(_TRAINED, context)
        factor = context / trained if _TRAINED in config else scaling.get("factor", float, 1.0)
    gain = scaling.get("attention_factor", float, math.sqrt(1 + math.log(max(factor, 1), max(trained, 2))))
    return Rope(divided("short_factor"), gain, switch=trained, long_frequencies=divided("long_factor"))
