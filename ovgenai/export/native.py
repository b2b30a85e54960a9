"""The native front end: graphs built straight from a checkpoint's tensors."""

from collections.abc import Iterator

import openvino as ov

from ovgenai.export.options import ExportOptions
from ovgenai.families.registry import Architecture
from ovgenai.graphs.fusion import fuse_preprocessing
from ovgenai.graphs.ops import build_model, parameter
from ovgenai.graphs.weights import TensorReader, Weights
from ovgenai.package.manifest import DECODER, EMBEDDINGS, TEXT_DECODER, VISION


def build_graphs(
    architecture: Architecture, reader: TensorReader, options: ExportOptions
) -> Iterator[tuple[str, ov.Model]]:
    """One component at a time, so that only one is in memory."""
    text, vision = architecture.text, architecture.vision

    def weights(component: str) -> Weights:
        return Weights(reader, options.format_of(component))

    def embeddings() -> ov.Model:
        ids = parameter("input_ids", [-1, -1], "i64")
        return build_model("embeddings", {"inputs_embeds": text.embed(weights(EMBEDDINGS), ids)}, [ids])

    if vision is None:
        yield TEXT_DECODER, text.decoder(weights(TEXT_DECODER), takes_ids=True)
        return
    yield VISION, fuse_preprocessing(vision.encoder(weights(VISION), text.hidden_size), vision.preprocessing)
    yield EMBEDDINGS, embeddings()
    yield DECODER, text.decoder(weights(DECODER), takes_ids=False)
