"""Loads the decoder of an encoder-decoder model."""

import warnings

import openvino as ov

from ovgenai.errors import InputError
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import DECODER, Placement
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.engine.engine import Engine
from ovgenai.runtime.engine.prefix_cache import PrefixCache
from ovgenai.runtime.engine.stages import prepare_stages
from ovgenai.runtime.engine.stateful import StatefulBackend


def cross_engine(decoder: ov.Model, compiler: Compiler, options: LoadOptions) -> Engine:
    """The encoder's output goes in as a sequence's further inputs. No KV cache outlives its sequence."""
    if (placement := compiler.placements[DECODER]).is_npu:
        raise InputError(
            "The NPU does not run a decoder with cross-attention. Load the model on the CPU or a GPU; "
            'the overlay {"encoder": "NPU"} then moves an encoder of fixed size there.'
        )
    if placement.device == "CPU":
        _hold_to_f32(placement)
    prepare_stages([decoder], [placement], ())
    pool = InferRequestPool(compiler.compile(decoder, DECODER), DECODER)
    backend = StatefulBackend([pool])
    return Engine(backend, None, PrefixCache(0), options.prefill_chunk)


def _hold_to_f32(placement: Placement) -> None:
    """In bf16 the CPU plugin gets a state that is computed once right only for a compiled model's first sequence."""
    given = placement.properties.get(name := "INFERENCE_PRECISION_HINT", "f32")
    if str(given) not in ("f32", str(ov.Type.f32)):
        warnings.warn(
            f"{name}={given!r} is overruled: on the CPU, a decoder with cross-attention needs f32.", stacklevel=2
        )
    placement.properties[name] = "f32"
