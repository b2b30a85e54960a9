"""What the exporter needs from a front end."""

from collections.abc import Iterator
from typing import Protocol

import openvino as ov

from ovgenai.package.manifest import DecoderFacts


class FrontEnd(Protocol):
    name: str
    family: str
    decoder: DecoderFacts

    def graphs(self) -> Iterator[tuple[str, ov.Model]]:
        """Finished components by name, one at a time, so that only one is in memory."""
