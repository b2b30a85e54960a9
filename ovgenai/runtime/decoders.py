"""Loads a decoder onto the backend that suits it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import openvino as ov
from openvino._offline_transformations import paged_attention_transformation

from ovgenai.graphs.logit_rows import select_logit_rows
from ovgenai.package.manifest import Package
from ovgenai.runtime.backend import Backend
from ovgenai.runtime.devices import Compiler
from ovgenai.runtime.options import LoadOptions
from ovgenai.runtime.paged import PagedBackend
from ovgenai.runtime.placement import Placement, stage_roles
from ovgenai.runtime.pool import RequestPool
from ovgenai.runtime.prefix import PrefixIndex
from ovgenai.runtime.stages import prepare_stages
from ovgenai.runtime.stateful import StatefulBackend


def can_page(package: Package, placements: Sequence[Placement], options: LoadOptions) -> bool:
    """Paged attention discards the mask and joins all callers' tokens in one batch, so little may depend on either."""
    return (
        options.properties.get("ATTENTION_BACKEND", "PA") == "PA"
        and [placement.device for placement in placements] == ["CPU"]
        and package.manifest.values.get("frontend") == "native"
        and package.decoder.rope_switch is None
        and not (options.adapters or options.extra_outputs or options.dump)
    )


def load_decoder(
    package: Package, graphs: Sequence[ov.Model], compiler: Compiler, options: LoadOptions, prefixes: PrefixIndex
) -> tuple[Backend, list[RequestPool]]:
    """The backend, and the pool of each stage."""
    roles, facts = stage_roles(len(graphs)), package.decoder
    placements = [compiler.placements[role] for role in roles]
    if can_page(package, placements, options):
        [graph], [role] = graphs, roles
        positions = graph.input("position_ids").get_partial_shape()
        axes = positions[0].get_length() if len(positions) == 3 else 1
        _page(graph)
        select_logit_rows(graph, axis=0)
        pool = RequestPool(compiler.compile(graph, role), role)
        return PagedBackend(pool, axes, options.kv_cache, facts.context_length, prefixes), [pool]
    extra = prepare_stages(graphs, placements, options.extra_outputs)
    with ThreadPoolExecutor() as threads:
        stages = [RequestPool(stage, stage.role) for stage in threads.map(compiler.compile, graphs, roles)]
    uses_npu = any(placement.is_npu for placement in placements)
    return StatefulBackend(stages, extra, skips_masked=facts.skips_masked, uses_npu=uses_npu), stages


def _page(graph: ov.Model) -> None:
    """The pass forgets the width of `inputs_embeds`, without which the first norm is not fused."""
    widths = [port.get_partial_shape()[2] for port in graph.inputs if "inputs_embeds" in port.get_names()]
    paged_attention_transformation(graph)
    for width in widths:
        graph.input("inputs_embeds").get_node().set_partial_shape(ov.PartialShape([-1, width.get_length()]))
