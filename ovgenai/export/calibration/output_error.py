"""Quantisation error at the outputs: runs a quantised graph and the unquantised one on the same inputs."""

from collections.abc import Iterator, Sequence

import numpy as np
import openvino as ov

from ovgenai.export.compression import Feed
from ovgenai.graphs.logit_rows import select_logit_rows
from ovgenai.graphs.precision import F32_PROPERTIES
from ovgenai.graphs.rounding_error import relative_error, sums_of_squares

_EXACT = F32_PROPERTIES | {"KV_CACHE_PRECISION": "f32"}


def embedding_error(exact: ov.Model, graph: ov.Model, feeds: Sequence[Feed]) -> dict[str, float]:
    pairs = zip(_outputs(exact, feeds), _outputs(graph, feeds), strict=True)
    return {"output_error": relative_error(np.sum([sums_of_squares(*pair) for pair in pairs], 0))}


def logit_error(exact: ov.Model, graph: ov.Model, feeds: Sequence[Feed]) -> dict[str, float]:
    """Means over the positions that each feed's `logit_rows` names."""
    decoders = [exact.clone(), graph.clone()]
    for decoder in decoders:
        select_logit_rows(decoder)
    agreements, divergences = [], []
    for pair in zip(*(_outputs(decoder, feeds) for decoder in decoders), strict=True):
        expected, found = (_log_softmax(logits[0]) for logits in pair)
        agreements.append(expected.argmax(1) == found.argmax(1))
        divergences.append((np.exp(expected) * (expected - found)).sum(1))
    return {
        "top1_agreement": float(np.hstack(agreements).mean()),
        "kl_divergence": float(np.hstack(divergences).mean()),
    }


def _outputs(graph: ov.Model, feeds: Sequence[Feed]) -> Iterator[np.ndarray]:
    request = ov.Core().compile_model(graph, "CPU", _EXACT).create_infer_request()
    for feed in feeds:
        request.reset_state()
        yield request.infer(feed)[0]


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
