"""Reports on a package, without generating anything."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import openvino as ov

from ovgenai.graphs.fusion import PIXEL_VALUES, TILES
from ovgenai.graphs.load_passes import unfuse_for_one_thread
from ovgenai.graphs.spectra import FEATURES
from ovgenai.graphs.surgery import tensors
from ovgenai.package.manifest import Package

_PRODUCTS = ("FullyConnected", "GatherMatmul")
_WITH_AMX = ("LLMMLP", "QKVProjection")
_RECURRENT = ("GatedDeltaNet", "PagedGatedDeltaNet", "PagedCausalConv1D")
_FUSED = ("ScaledDotProductAttention", "PagedAttention", "RoPE", "RMS", "MVN", *_RECURRENT, *_PRODUCTS, *_WITH_AMX)
_COMPRESSED = (ov.Type.i8, ov.Type.u8, ov.Type.i4, ov.Type.u4, ov.Type.f16)


def count_fusions(compiled: ov.CompiledModel) -> dict[str, int]:
    """The plugin's fused nodes. A pattern that it misses still gives the right result, only slower."""
    counts: Counter[str] = Counter()
    for node in compiled.get_runtime_model().get_ordered_ops():
        kind = node.get_rt_info()["layerType"].astype(str)
        if kind in _FUSED:
            compressed = kind in _PRODUCTS and node.get_input_element_type(1) in _COMPRESSED
            counts[kind + "Compressed" * compressed] += 1
    return dict(sorted(counts.items()))


def describe_package(package: Package) -> dict[str, Any]:
    core = ov.Core()
    manifest = package.manifest
    components = {}
    for name in package.components:
        graph = package.read_graph(core, name)
        runs = bool(graph.inputs)  # a LoRA is only constants
        unfuse_for_one_thread(graph, {})
        components[name] = {
            "weights": package.weights_of(name),
            "bytes": package.size_of(name),
            "inputs": _ports(graph.inputs),
            "outputs": _ports(graph.outputs) if runs else {},
            "cut_points": sorted(tensors(graph).keys() & {TILES, PIXEL_VALUES, FEATURES}, reverse=True),
            "fusions": count_fusions(core.compile_model(graph, "CPU")) if runs else {},
        }
    return {
        "package": str(package.folder),
        "family": manifest.get("family", str),
        "source": manifest.section("source").get("model", str),
        "context_length": package.decoder.context_length,
        "components": components,
    }


def _ports(ports: Sequence[ov.Output]) -> dict[str, str]:
    return {port.any_name: f"{port.get_element_type().get_type_name()} {port.get_partial_shape()}" for port in ports}
