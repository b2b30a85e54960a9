"""Whisper's two graphs as optimum-intel traces them."""

from collections.abc import Callable
from pathlib import Path

import openvino as ov

from ovgenai.errors import ModelError
from ovgenai.families.speech.whisper import Whisper
from ovgenai.graphs.ops import parameter, pick
from ovgenai.graphs.surgery import rewire
from ovgenai.package.manifest import SOURCE_ENCODER, TRANSCRIPTION


class TracedWhisper:
    family, task = "whisper", TRANSCRIPTION

    def __init__(self, folder: Path) -> None:
        self._folder, self._whisper = folder, Whisper(folder)
        self.decoder_config, self.parts = self._whisper.decoder_config, {name: (name,) for name in Whisper.components}

    def graph(self, component: str, read: Callable[[str], ov.Model]) -> ov.Model:
        graph = read(component)
        if component == SOURCE_ENCODER:
            return self._whisper.with_front_end(graph)
        if not graph.get_variables():
            raise ModelError(
                f"The decoder of {self._folder} is stateless: it keeps no key-value cache. Export it again with "
                "--task automatic-speech-recognition-with-past and without --disable-stateful, or give its checkpoint."
            )
        for port in graph.inputs:
            if "cache_position" in port.get_names():
                rewire(port, pick(positions := parameter("position_ids", [-1, -1], "i64"), 0))
                graph.remove_parameter(port.get_node())
                graph.add_parameters([positions])
        return graph
