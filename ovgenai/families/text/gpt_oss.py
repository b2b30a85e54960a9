"""gpt-oss: Llama with a learned sink in each head's attention, and with experts that have biases and clamped gates."""

import openvino.opset15 as op

from ovgenai.families.text.llama import FULL, SLIDING, Llama, Variant
from ovgenai.graphs.blocks import linear, silu
from ovgenai.graphs.experts import Experts
from ovgenai.graphs.ops import END, Node, f32, i64, reshape, width
from ovgenai.graphs.rope import scaling_key
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings

_VARIANT = Variant(
    {"vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36, "head_dim": 64}
    | {"num_attention_heads": 64, "num_key_value_heads": 8, "sliding_window": 128, "max_position_embeddings": 131072}
    | {"rms_norm_eps": 1e-5, "rope_theta": 1.5e5, "attention_bias": True}
    | {"num_local_experts": 128, "num_experts_per_tok": 4, "swiglu_alpha": 1.702, "swiglu_limit": 7.0}
)
_YARN = {"rope_type": "yarn", "factor": 32.0, "truncate": False, "original_max_position_embeddings": 4096}


class GptOss(Llama):
    def __init__(self, config: Settings) -> None:
        super().__init__(config.with_defaults({scaling_key(config): _YARN}), _VARIANT)
        keys = "num_local_experts", "num_experts_per_tok", "intermediate_size"
        self._experts = Experts.read(self._config, keys, silu)

    def _default_kind(self, index: int) -> str:
        return FULL if index % 2 else SLIDING

    def _sinks(self, attention: Weights) -> Node:
        return f32(attention.array("sinks", self._heads).reshape(1, -1, 1, 1))

    def _feed_forward(self, index: int, x: Node, layer: Weights) -> Node:
        experts = self._experts
        logits = linear(reshape(x, -1, width(x)), (layer / "mlp.router").at_least("f32"), experts.count)
        chosen, best = experts.best(logits)
        return experts.mixed(x, chosen, op.softmax(best, 1), lambda rows: self._expert(rows, layer / "mlp.experts"))

    def _expert(self, rows: Node, weights: Weights) -> Node:
        """Every expert on its copy of the rows. The CPU plugin reads only the chosen ones for just this form."""
        count = self._experts.count
        limit = self._config.get("swiglu_limit", float)

        def project(x: Node, name: str, out: int) -> Node:
            matrices = weights.stacked_experts(name, count, out, width(x), transposed=True)
            return op.matmul(x, matrices, False, True) + f32(weights.array(f"{name}_bias", count, out)[:, None])

        both = project(rows, "gate_up_proj", 2 * self._experts.inner)
        gate, up = (op.slice(both, i64([first]), i64([END]), i64([2]), i64([2])) for first in (0, 1))
        gate = op.swish(op.minimum(gate, f32(limit)), f32(self._config.get("swiglu_alpha", float)))
        return project((op.clamp(up, -limit, limit) + f32(1)) * gate, "down_proj", self.hidden_size)
