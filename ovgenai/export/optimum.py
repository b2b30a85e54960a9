"""The optimum front end: optimum-intel traces the model."""

from collections.abc import Callable, Iterator
from pathlib import Path

import openvino as ov

from ovgenai.export.options import ExportOptions
from ovgenai.package.manifest import DecoderFacts


class OptimumFrontEnd:
    name = "optimum"
    family: str
    decoder: DecoderFacts

    def __init__(self, folder: Path, options: ExportOptions, advance: Callable[[float], None]) -> None:
        raise NotImplementedError

    def graphs(self) -> Iterator[tuple[str, ov.Model]]:
        raise NotImplementedError
