"""Loads the decoder of an encoder-decoder model."""

import openvino as ov

from ovgenai.errors import InputError
from ovgenai.package.manifest import Package
from ovgenai.runtime.device.compiler import Compiler
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.overflow import Overflows
from ovgenai.runtime.device.placement import DECODER, ENCODER, Traits
from ovgenai.runtime.device.pool import InferRequestPool
from ovgenai.runtime.engine.engine import Engine
from ovgenai.runtime.engine.prefix_cache import PrefixCache
from ovgenai.runtime.engine.stages import prepare_stages
from ovgenai.runtime.engine.stateful import StatefulBackend


def seq2seq_compiler(package: Package, options: LoadOptions) -> Compiler:
    traits = Traits(folder=package.folder, has_cross_attention=True, overflows=Overflows.of(package))
    return Compiler(options, has_vision=False, others=[ENCODER], traits=traits)


def cross_engine(decoder: ov.Model, compiler: Compiler, options: LoadOptions) -> Engine:
    """The encoder's output goes in as a sequence's further inputs. No KV cache outlives its sequence."""
    if (placement := compiler.placements[DECODER]).is_npu:
        raise InputError(
            "The NPU does not run a decoder with cross-attention. Load the model on the CPU or a GPU; "
            'the overlay {"encoder": "NPU"} then moves an encoder of fixed size there.'
        )
    prepare_stages([decoder], [placement], ())
    pool = InferRequestPool(compiler.compile(decoder, DECODER), DECODER)
    backend = StatefulBackend([pool])
    return Engine(backend, None, PrefixCache(0), options.prefill_chunk)
