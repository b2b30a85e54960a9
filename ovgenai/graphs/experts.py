"""A mixture of experts: a router chooses a few gated MLPs for each token, and their outputs are summed by its shares.

The graph runs every expert on every token. That is the form which the plugins turn into kernels that read only the
chosen experts (`GatherMatmul` on the CPU), so change it only with the fusion tests in view.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import openvino.opset15 as op

from ovgenai.graphs.blocks import Activation, linear
from ovgenai.graphs.ops import Node, dim, f32, i64, permute, reshape, shape, unsqueeze, width
from ovgenai.graphs.weights import Weights
from ovgenai.settings import Settings


@dataclass(frozen=True)
class Experts:
    count: int
    chosen: int
    """The number of experts that each token takes."""
    inner: int
    act: Activation
    renormalises: bool = True
    """Whether the chosen experts' shares add up to 1."""

    @classmethod
    def read(cls, config: Settings, keys: tuple[str, str, str], act: Activation, *, renormalises: bool = True) -> Self:
        """Reads the experts' settings. `keys` are those of the first three fields."""
        count, chosen, inner = map(config.count, keys)
        if chosen > count:
            raise config.error(keys[1], f"is {chosen}, but there are {count} experts")
        return cls(count, chosen, inner, act, renormalises)

    def route(self, x: Node, router: Weights) -> tuple[Node, Node]:
        """The chosen experts and their shares, `[all tokens, chosen]`. A rounded router would choose others."""
        logits = linear(reshape(x, -1, width(x)), router.at_least("f32"), self.count, bias=False)
        experts, shares = self.best(op.softmax(logits, 1))
        return experts, shares / op.reduce_sum(shares, i64([1]), keep_dims=True) if self.renormalises else shares

    def best(self, scores: Node) -> tuple[Node, Node]:
        """Each token's experts with the highest scores, and those scores."""
        best = op.topk(scores, i64(self.chosen), 1, "max", "value", "i64")
        values, experts = (reshape(best.output(index), 0, 0) for index in (0, 1))
        return experts, values

    def mix(self, x: Node, experts: Node, shares: Node, weights: Weights) -> Node:
        """Runs each token's experts and mixes their outputs.

        `weights` has `gate_up_proj` and `down_proj` for all the experts, or a gated MLP for each.
        """
        gate, up, down = self._matrices(weights, width(x))

        def run(each: Node) -> Node:
            inner = self.act(op.matmul(each, gate, False, True)) * op.matmul(each, up, False, True)
            return op.matmul(inner, down, False, True)

        return self.mixed(x, experts, shares, run)

    def mixed(self, x: Node, experts: Node, shares: Node, run: Callable[[Node], Node]) -> Node:
        """The same for any kind of expert. `run` takes and gives `[experts, all tokens, hidden]`."""
        hidden = width(x)
        rows = reshape(x, -1, hidden)
        each = reshape(op.tile(rows, i64([self.count, 1])), self.count, -1, hidden)
        outputs = op.reshape(run(each), shape(self.count, dim(x, 0), -1, hidden), False)
        table = op.scatter_elements_update(
            op.broadcast(f32(0), shape(dim(rows, 0), self.count)), experts, shares, i64(1)
        )
        table = op.reshape(permute(table, 1, 0), shape(self.count, dim(x, 0), -1), False)
        return op.reduce_sum(outputs * unsqueeze(table, 3), i64([0]))

    def _matrices(self, weights: Weights, hidden: int) -> tuple[Node, Node, Node]:
        count = self.count
        inner = self.inner
        if "weight" in weights / 0 / "down_proj":
            gate, up = (weights.experts(name, count, inner, hidden) for name in ("gate_proj", "up_proj"))
            return gate, up, weights.experts("down_proj", count, hidden, inner)
        halves = range(inner), range(inner, 2 * inner)
        gate, up = (weights.stacked_experts("gate_up_proj", count, 2 * inner, hidden, half) for half in halves)
        return gate, up, weights.stacked_experts("down_proj", count, hidden, inner)
