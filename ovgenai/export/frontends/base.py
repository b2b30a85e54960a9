"""What the exporter needs from a front end."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import openvino as ov

from ovgenai.export.report import Report
from ovgenai.package.manifest import DecoderConfig


class Component(NamedTuple):
    name: str
    graph: ov.Model
    report: Report


class FrontEnd(Protocol):
    name: str
    family: str
    task: str
    decoder: DecoderConfig

    def graphs(self) -> Iterator[Component]:
        """Finished components, one at a time, so that only one is in memory."""
