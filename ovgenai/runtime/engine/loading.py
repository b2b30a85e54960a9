"""Chooses a decoder's attention backend, paged or stateful, and compiles the decoder for it."""

import logging
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import openvino as ov

from ovgenai.graphs.columns import Columns
from ovgenai.graphs.decoder import RECURRENT
from ovgenai.graphs.load_passes import select_logit_rows
from ovgenai.graphs.lora import ADAPTER_ALPHAS
from ovgenai.graphs.paging import page
from ovgenai.package.manifest import DecoderConfig, Package
from ovgenai.runtime.device.compiler import Compiled, Compiler, writable_folder
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import DECODER, stage_roles
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.engine.backend import CPU_LIMITS, GPU_LIMITS, Backend, DeviceLimits
from ovgenai.runtime.engine.blocks import BlockStorage, storage_for
from ovgenai.runtime.engine.fused.handover import PRECISION_HINT, FusedPlan, HandoverRunner, RunnerChoice, fused_plan
from ovgenai.runtime.engine.fused.runner import cache_forms
from ovgenai.runtime.engine.paged import HybridBackend, PagedBackend
from ovgenai.runtime.engine.prefix_cache import PrefixCache
from ovgenai.runtime.engine.prefix_store import PrefixStore
from ovgenai.runtime.engine.runner import OpenVINORunner, Runner
from ovgenai.runtime.engine.stages import prepare_stages
from ovgenai.runtime.engine.stateful import StatefulBackend
from ovgenai.runtime.request.adapters import InstalledAdapters

_GPU_HEAD_STEP = 16
_SHAPING_PROPERTIES = ("PRECISION", "GROUP_SIZE", "QUANT", "SCALE_FACTOR", "EXECUTION_DEVICES")
"""Parts of the names of those that change a KV cache's values or layout."""
_log = logging.getLogger(__name__)


def _obstacles(
    package: Package, graphs: Sequence[ov.Model], compiler: Compiler, options: LoadOptions, columns: Columns
) -> str:
    """Paged attention discards the mask and joins all callers' tokens in one batch, so little may depend on either."""
    placements = [compiler.placements[role] for role in stage_roles(len(graphs))]
    is_adapted = any(ADAPTER_ALPHAS in port.get_names() for port in graphs[0].inputs)
    caches = [
        sink for graph in graphs for sink in graph.get_sinks() if not sink.get_variable_id().startswith(RECURRENT)
    ]
    head_sizes = [sink.get_input_partial_shape(0)[-1].get_min_length() for sink in caches]
    obstacles = {
        "a split decoder": len(placements) > 1,
        **{f"the device {placement.device}": placement.is_npu for placement in placements},
        "a graph from optimum-intel": package.manifest.values.get("frontend") != "native",
        "only recurrent layers": not head_sizes,
        "heads of this size on a GPU": placements[0].is_gpu and any(size % _GPU_HEAD_STEP for size in head_sizes),
        "two-way attention in pictures on a GPU": placements[0].is_gpu and columns.two_way,
        "LongRoPE": package.decoder.rope_switch is not None,
        "a window shorter than a picture": any(size and size < columns.longest_run for size in package.decoder.windows),
        "run-time adapters": is_adapted or options.adapters,
        "extra_outputs": options.extra_outputs,
        "dump": options.dump,
    }
    return " or ".join(name for name, applies in obstacles.items() if applies)


def _can_page(obstacles: str, options: LoadOptions) -> bool:
    if (asked := options.properties.get("ATTENTION_BACKEND")) == "SDPA":
        return False
    reason = f"Paged attention does not work with {obstacles}, so the cache is stateful and callers take turns."
    if obstacles and asked:
        warnings.warn(f'ATTENTION_BACKEND="PA" is overruled. {reason}', stacklevel=1)
    elif obstacles:
        _log.info(reason)
    return not obstacles


def choose_runner(
    package: Package, graphs: Sequence[ov.Model], compiler: Compiler, options: LoadOptions, columns: Columns
) -> RunnerChoice:
    """The runner that `load_decoder` would give these graphs. Nothing is compiled."""
    if obstacles := _obstacles(package, graphs, compiler, options, columns):
        return RunnerChoice(OpenVINORunner.name, f"paged attention does not work with {obstacles}")
    windows = package.decoder.windows
    return RunnerChoice.of(partial(FusedPlan.of, graphs[0], windows, columns, compiler.placements[DECODER], options))


def load_decoder(
    package: Package,
    graphs: Sequence[ov.Model],
    compiler: Compiler,
    options: LoadOptions,
    prefix_cache: PrefixCache,
    columns: Columns,
) -> tuple[Backend, list[InferRequestPool]]:
    """The backend, and the pool of each stage that OpenVINO alone runs."""
    roles, config = stage_roles(len(graphs)), package.decoder
    placements = [compiler.placements[role] for role in roles]
    if not config.can_truncate:
        _log.info("Speculative decoding is off, since recurrent layers cannot take a wrong draft back.")
    if _can_page(_obstacles(package, graphs, compiler, options, columns), options):
        return _load_paged(config, graphs[0], compiler, options, prefix_cache, columns)
    axes = _position_axes(graphs[0])
    extra = prepare_stages(graphs, placements, options.extra_outputs)
    with ThreadPoolExecutor() as threads:
        stages = [InferRequestPool(stage, stage.role) for stage in threads.map(compiler.compile, graphs, roles)]
    uses_npu = any(placement.is_npu for placement in placements)
    uses_gpu = any(placement.is_gpu for placement in placements)
    traits = {"skips_masked": config.skips_masked, "can_truncate": config.can_truncate}
    traits |= {"uses_npu": uses_npu, "uses_gpu": uses_gpu}
    return StatefulBackend(stages, axes, extra, **traits), stages


def _load_paged(
    config: DecoderConfig,
    graph: ov.Model,
    compiler: Compiler,
    options: LoadOptions,
    prefix_cache: PrefixCache,
    columns: Columns,
) -> tuple[Backend, list[InferRequestPool]]:
    """Where the fused step is ready, OpenVINO compiles nothing."""
    axes = _position_axes(graph)
    placement = compiler.placements[DECODER]
    plan = fused_plan(graph, config.windows, columns, placement, options)
    build = partial(paged_backend, config=config, axes=axes, cache_bytes=options.kv_cache, prefix_cache=prefix_cache)
    if plan and plan.is_compiled:
        fused = plan.runner()
        return build(fused, BlockStorage(cache_forms(plan.program), fused.detach)), []
    if plan:
        placement.properties[PRECISION_HINT] = "f32"  # or the KV cache that it hands over might be bf16
    page(graph, config.windows, columns)
    select_logit_rows(graph, axis=0)
    pool = InferRequestPool(compiler.compile(graph, DECODER), DECODER)
    runner: Runner = HandoverRunner(OpenVINORunner(pool), plan) if plan else OpenVINORunner(pool)
    if not placement.is_gpu:
        return build(runner, storage_for(pool.compiled, runner.detach)), [] if plan else [pool]

    def new_storage() -> BlockStorage:
        return storage_for(pool.compiled, runner.detach, compiler.core.get_default_context(placement.device))

    backend = build(runner, new_storage(), limits=GPU_LIMITS)
    backend.new_storage = new_storage
    return backend, [pool]


def paged_backend(
    runner: Runner,
    storage: BlockStorage,
    config: DecoderConfig,
    axes: int,
    cache_bytes: int,
    prefix_cache: PrefixCache,
    limits: DeviceLimits = CPU_LIMITS,
) -> PagedBackend:
    """The KV blocks may take `cache_bytes`, and the recurrent states half as much again."""
    one_context = -(-config.context_length // limits.block_tokens) + 1
    capacity = max(cache_bytes // storage.block_bytes, one_context)
    if storage.states:
        state_capacity = cache_bytes // 2 // storage.states.block_bytes
        return HybridBackend(runner, storage, limits, axes, capacity, prefix_cache, state_capacity)
    return PagedBackend(runner, storage, limits, axes, capacity, prefix_cache)


def _shaping_settings(compiled: Compiled, compiler: Compiler) -> list[tuple[str, str]]:
    placement = compiler.placements[compiled.role]
    names = compiled.get_property("SUPPORTED_PROPERTIES")
    if placement.is_gpu:  # it reports the others differently once a graph comes from the compile cache
        names = (PRECISION_HINT, "EXECUTION_DEVICES")
    settings = placement.properties | {name: compiled.get_property(name) for name in names if _is_shaping(name)}
    return sorted((name, str(value)) for name, value in settings.items() if _is_shaping(name))


def _is_shaping(name: str) -> bool:
    return any(word in name for word in _SHAPING_PROPERTIES)


def open_prefix_store(
    package: Package,
    backend: Backend,
    stages: Sequence[InferRequestPool],
    compiler: Compiler,
    options: LoadOptions,
    adapters: InstalledAdapters,
) -> PrefixStore | None:
    if options.prefix_cache_dir is None:
        return None
    obstacles = {
        "recurrent layers": not backend.can_truncate,
        "the NPU": not backend.can_append,
        "extra_outputs": options.extra_outputs,
        "graphs that were given in memory": package.in_memory,
    }
    if found := " or ".join(name for name, applies in obstacles.items() if applies):
        warnings.warn(f"prefix_cache_dir is not used, since it does not work with {found}.", stacklevel=1)
        return None
    computing = [setting for stage in stages for setting in _shaping_settings(stage.compiled, compiler)]
    if isinstance(backend, PagedBackend):
        computing += [(name, f"{kind} {shape}") for name, (kind, shape) in sorted(backend.storage.forms.items())]
    identity = ascii((package.fingerprint, adapters.fingerprint(), ov.get_version(), type(backend).__name__, computing))
    folder = writable_folder("prefix_cache_dir", options.prefix_cache_dir)
    return PrefixStore(folder, options.prefix_cache_bytes, identity)


def _position_axes(graph: ov.Model) -> int:
    shapes = [port.get_partial_shape() for port in graph.inputs if "position_ids" in port.get_names()]
    return next((shape[0].get_length() for shape in shapes if len(shape) == 3), 1)
