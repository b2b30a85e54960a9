"""A traced BERT-style embedder or reranker, as in the hub's `OpenVINO/bge-*-ov`."""

from collections.abc import Callable
from pathlib import Path

import openvino as ov

from ovgenai.errors import ModelError
from ovgenai.families.registry import read_spec
from ovgenai.graphs.decoder import LAST_HIDDEN_STATE
from ovgenai.graphs.ops import build_model, unsqueeze
from ovgenai.package.manifest import RERANKING, SOURCE_ENCODER, TEXT_DECODER


class TracedEncoder:
    def __init__(self, folder: Path, family: str) -> None:
        self._folder, self.family, spec = folder, family, read_spec(folder)
        self.task, self.decoder_config = spec.task, spec.decoder_config
        self.parts = {SOURCE_ENCODER: (TEXT_DECODER,)}
        """optimum-intel gives any model of one graph the same file name."""

    def graph(self, component: str, read: Callable[[str], ov.Model]) -> ov.Model:
        graph, is_reranker = read(TEXT_DECODER), self.task == RERANKING
        wanted = {"logits"} if is_reranker else {LAST_HIDDEN_STATE, "token_embeddings"}
        if not (found := [port.get_node().input_value(0) for port in graph.outputs if port.get_names() & wanted]):
            task = "text-classification" if is_reranker else "feature-extraction"
            raise ModelError(f"The graph in {self._folder} gives no {min(wanted)}. Export it with --task {task}.")
        output = unsqueeze(found[0], 1) if is_reranker else found[0]
        return build_model("encoder", {min(wanted): output}, graph.get_parameters())
