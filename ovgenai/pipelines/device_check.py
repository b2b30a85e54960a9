"""Small built-in graphs of each kind, run on a device and on the CPU in f32. They have random weights."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ovgenai.errors import Error, InputError
from ovgenai.families.multimodal.idefics3 import Idefics3
from ovgenai.families.registry import TEXT_FAMILIES
from ovgenai.graphs.columns import PLAIN
from ovgenai.graphs.fusion import FRAMES, SIZES, TILES, fuse_preprocessing
from ovgenai.graphs.invented import InventedTensors, InventedWeights
from ovgenai.graphs.quantize import WeightFormat
from ovgenai.graphs.surgery import cut
from ovgenai.media.images import Size
from ovgenai.package.manifest import Package
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import ENCODER, TILER, Traits
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.engine.backend import Span
from ovgenai.runtime.engine.fused import library
from ovgenai.runtime.engine.loading import load_decoder
from ovgenai.runtime.engine.prefix_cache import PrefixCache
from ovgenai.settings import Settings

MOST_ERROR = 0.1
"""The largest relative error that counts as agreement. Rounding to bf16 gives up to 4%, and a fault far more."""
_DECODER = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 256, "head_dim": 64}
_DECODER |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 4096}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
_DELTA_RULE = {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
_DELTA_RULE |= {"linear_num_value_heads": 2, "linear_key_head_dim": 32, "linear_value_head_dim": 32}
_TOWER = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "num_attention_heads": 2}
_TOWER |= {"image_size": 64, "patch_size": 8}
_PROMPT_TOKENS = 40
_ON_NPU = {"MAX_PROMPT_LEN": 64, "MIN_RESPONSE_LEN": 8, "NPUW_ONLINE_PIPELINE": "NONE"}


@dataclass(frozen=True)
class CheckResult:
    device: str
    graph: str
    outcome: str
    """ "agrees", "differs", "fails", or "refused" where ovgenai does not offer the graph on that device."""
    error: float | None = None
    note: str = ""


def _random_weights(form: WeightFormat) -> InventedWeights:
    generator = np.random.default_rng(0)

    def invent(name: str, shape: tuple[int, ...]) -> np.ndarray:
        is_gain = len(shape) == 1 and name.endswith("weight")
        return is_gain + generator.standard_normal(shape, np.float32) * (0.1 if len(shape) == 1 else shape[-1] ** -0.5)

    return InventedWeights(InventedTensors(invent), form)


def _decoder(family: str, form: WeightFormat, config: dict[str, Any], start: int, options: LoadOptions) -> np.ndarray:
    """The logits after a prompt and three further tokens, whose positions begin at `start`."""
    text = TEXT_FAMILIES[family](Settings(_DECODER | config, family))
    graph = text.decoder(_random_weights(form), takes_ids=True)
    package = Package(Path(), Settings({"frontend": "native", "decoder": asdict(text.decoder_config)}, family))
    if options.device.startswith("NPU"):
        options = replace(options, properties=_ON_NPU | options.properties)
    compiler = Compiler(options, has_vision=False, traits=Traits(family, text.decoder_config))
    backend, _ = load_decoder(package, [graph], compiler, options, PrefixCache(0), PLAIN)
    ids = np.random.default_rng(1).integers(0, text.vocab_size, _PROMPT_TOKENS + 3)
    steps = np.split(np.arange(len(ids)), range(_PROMPT_TOKENS, len(ids)))
    slot = backend.create({})
    return np.concatenate([backend.extend([Span(slot, ids[step], start + step[None])]) for step in steps])


def _vision(is_encoder: bool, options: LoadOptions) -> np.ndarray:
    """A picture's tiles, or the embeddings of one tile."""
    sizes = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 64}}
    family = Idefics3(Settings({"vision_config": _TOWER}, "idefics3"), Settings(sizes, "idefics3"))
    encoder = family.encoder(_random_weights(WeightFormat("f16")), 128)
    graph = fuse_preprocessing(encoder, family.preprocessing)
    compiler = Compiler(replace(options, overlay={ENCODER: options.device}), stages=0)
    frames = np.random.default_rng(1).integers(0, 256, (1, 90, 150, 3), np.uint8)
    if is_encoder:
        pool = InferRequestPool(compiler.compile(cut(graph, inputs=[TILES]), ENCODER), "vision encoder")
        return pool.run({TILES: frames[:, :64, :64].copy()})
    pool = InferRequestPool(compiler.compile(cut(graph, outputs=[TILES]), TILER), "preprocessing")
    tiles = family.plan(Size(90, 150), "reference").cut(lambda table: pool.run({FRAMES: frames, SIZES: table}))
    return np.stack(tiles).astype(np.float32) - 128


_INT8 = WeightFormat("int8")
CHECKS: dict[str, Callable[[LoadOptions], np.ndarray]] = {
    "preprocessing": partial(_vision, False),
    "vision encoder": partial(_vision, True),
    "decoder, f16": partial(_decoder, "llama", WeightFormat("f16"), {}, 0),
    "decoder, int8": partial(_decoder, "llama", _INT8, {}, 0),
    "decoder, int4": partial(_decoder, "llama", WeightFormat("int4", symmetric=True), {}, 0),
    "positions above 2,048": partial(_decoder, "llama", _INT8, {}, 3001),
    "sliding window": partial(_decoder, "mistral", _INT8, {"sliding_window": 16}, 0),
    "experts": partial(_decoder, "qwen3_moe", _INT8, _EXPERTS, 0),
    "convolution layers": partial(_decoder, "lfm2", _INT8, {"full_attn_idxs": [1]}, 0),
    "delta rule": partial(_decoder, "qwen3_5_text", _INT8, _DELTA_RULE, 0),
}


def check_device(options: LoadOptions) -> Iterator[CheckResult]:
    """Each graph gets the passes and the runner that a model would get with these options."""
    if options.device == "CPU":
        with suppress(library.Declined):
            library.compiled(library.best_target())
    for name, run in CHECKS.items():
        result = partial(CheckResult, options.device, name)
        expected = run(LoadOptions(precision="f32", properties={"ATTENTION_BACKEND": "SDPA"}))
        try:
            with warnings.catch_warnings(record=True) as caught:
                found = run(replace(options, cache_dir=""))
        except Error as error:
            yield result("refused" if isinstance(error, InputError) else "fails", note=str(error))
            continue
        distance = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
        note = " ".join(str(each.message) for each in caught)
        yield result("agrees" if distance <= MOST_ERROR else "differs", round(distance, 5), note)
