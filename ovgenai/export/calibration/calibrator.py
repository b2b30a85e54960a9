"""Data-aware quantisation, which also measures each component against the unquantised one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
import openvino as ov

from ovgenai.errors import InputError
from ovgenai.export.calibration.data import VISUAL_TOKENS, CalibrationData, Sample, spread
from ovgenai.export.compression import Feed, calibrate
from ovgenai.export.frontends.base import Component
from ovgenai.export.frontends.native import NativeFrontEnd
from ovgenai.export.options import ExportOptions
from ovgenai.export.report import Report
from ovgenai.families.base import VisionFamily
from ovgenai.graphs.fusion import fuse_preprocessing
from ovgenai.graphs.load_passes import F32_PROPERTIES, LOGIT_ROWS, select_logit_rows
from ovgenai.graphs.pixels import HostOps
from ovgenai.graphs.quantize import WeightFormat
from ovgenai.graphs.rounding_error import relative_error, sums_of_squares
from ovgenai.graphs.surgery import cut, number_nodes
from ovgenai.package.manifest import EMBEDDINGS, VISION, Package, graph_path

_EXACT = F32_PROPERTIES | {"KV_CACHE_PRECISION": "f32"}


def embedding_error(exact: ov.Model, graph: ov.Model, feeds: Sequence[Feed]) -> dict[str, float]:
    pairs = zip(_outputs(exact, feeds), _outputs(graph, feeds), strict=True)
    return {"output_error": relative_error(np.sum([sums_of_squares(*pair) for pair in pairs], 0))}


def logit_error(exact: ov.Model, graph: ov.Model, feeds: Sequence[Feed]) -> dict[str, float]:
    """The error of a graph's logits, as means over the positions that each feed's `logit_rows` names."""
    decoders = [exact.clone(), graph.clone()]
    for decoder in decoders:
        select_logit_rows(decoder)
    agreements = []
    divergences = []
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


Prompter: TypeAlias = Callable[[Package, CalibrationData], list[Sample]]
"""Makes prompts of the data with an unquantised package."""

MAX_TILES = 64
_MEASURED_TOKENS = 64
"""The last text tokens of each prompt. No answer is ever predicted from a picture's own rows."""


@dataclass
class Calibrator:
    front: NativeFrontEnd
    options: ExportOptions
    data: CalibrationData
    prompter: Prompter

    def __post_init__(self) -> None:
        self._vision = vision = self.front.vision
        self.data.check_suits(has_vision=vision is not None)
        self._tiles = list(_encoder_feeds(vision, self.data)) if vision else []

    def graphs(self, exact: Package, announce: Callable[[str], None]) -> Iterator[Component]:
        """Yields the calibrated components. `exact` is the f32 package, in a folder that is ours to write in."""
        self._exact = exact
        for name in exact.components:
            announce(f"calibrating {name}")
            yield self._choose(name)

    def _choose(self, name: str) -> Component:
        """Quantises a component. `auto` takes the narrowest form whose output stays close."""
        form = self.options.format_of(name)
        is_auto = self.options.weights == "auto"
        plain = self.front.component(name, form)
        if form.kind == "int4":
            return self._int4_decoder(plain, form)
        if name == VISION:
            calibrated = self._measured(self._int8_encoder(plain))
            if not (is_auto and calibrated.report.is_output_far):
                return calibrated
        plain = self._measured(plain)
        if is_auto and plain.report.is_output_far:
            return self._measured(self.front.component(name, WeightFormat("f16")))
        return plain

    def _int8_encoder(self, plain: Component) -> Component:
        assert self._vision is not None
        folder = self._exact.folder
        encoder = self.front.encoder()
        number_nodes(encoder)
        path = graph_path(folder, "encoder")
        ov.save_model(encoder, path, compress_to_fp16=False)
        encoder = calibrate(path, self._tiles, WeightFormat("int8"), _wide_nodes(plain), folder / plain.name)
        report = Report("int8 with int8 activations", is_calibrated=True)
        return Component(plain.name, fuse_preprocessing(encoder, self._vision.preprocessing), report)

    def _int4_decoder(self, plain: Component, form: WeightFormat) -> Component:
        folder = self._exact.folder
        name = plain.name
        feeds = [_decoder_feed(sample) for sample in self._samples]
        graph = calibrate(graph_path(folder, name), feeds, form, _wide_nodes(plain), folder / name)
        figures = {"uncalibrated_kl_divergence": self._measured(plain).report.figures["kl_divergence"]}
        report = Report("int4 with AWQ and scale estimation", figures, is_calibrated=True)
        return self._measured(Component(name, graph, report))

    def _measured(self, component: Component) -> Component:
        name, graph, report = component
        exact = self._exact.read_graph(ov.Core(), name)
        if self._vision and name == VISION:
            inputs = self._vision.preprocessing.encoder_input_names
            figures = embedding_error(cut(exact, inputs=inputs), cut(graph, inputs=inputs), self._tiles)
        elif name == EMBEDDINGS:
            figures = embedding_error(exact, graph, [{"input_ids": s.ids[None, s.ids >= 0]} for s in self._samples])
        else:
            feeds = [
                _decoder_feed(sample) | {LOGIT_ROWS: np.flatnonzero(sample.ids >= 0)[-_MEASURED_TOKENS:]}
                for sample in self._samples
            ]
            figures = logit_error(exact, graph, feeds)
        return Component(name, graph, replace(report, figures=report.figures | figures))

    @cached_property
    def _samples(self) -> list[Sample]:
        return self.prompter(self._exact, self.data)


def _encoder_feeds(vision: VisionFamily, data: CalibrationData) -> Iterator[Feed]:
    steps = vision.preprocessing
    ops = HostOps(vision.preprocessing.kernel)
    for picture in data.pictures:
        try:
            plan = vision.plan(picture.size, "auto", VISUAL_TOKENS)
        except InputError as error:
            raise InputError(f"Cannot use {picture.name}: {error}") from None
        tiles = plan.cut(partial(steps.tiles, ops, picture.load()[None]))
        for tile in spread(tiles[::-1], MAX_TILES // len(data.pictures)):  # an overview may come last
            yield steps.encoder_inputs(ops, tile)


def _decoder_feed(sample: Sample) -> Feed:
    tokens = {"input_ids": sample.ids} if sample.embeddings is None else {"inputs_embeds": sample.embeddings}
    return {name: values[None] for name, values in tokens.items()} | {
        "attention_mask": np.ones((1, len(sample.ids)), np.int64),
        "position_ids": sample.positions if len(sample.positions) == 1 else sample.positions[:, None],
        "beam_idx": np.zeros(1, np.int32),
    }


def _wide_nodes(plain: Component) -> list[str]:
    """The names of the nodes whose matrices plain rounding leaves in f16."""
    modules = {matrix.name.removesuffix(".weight") for matrix in plain.report.matrices if matrix.kind == "f16"}
    names = (node.get_friendly_name() for node in plain.graph.get_ordered_ops())
    return [name for name in names if name.partition("[")[0] in modules]
