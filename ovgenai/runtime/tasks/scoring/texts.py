"""An embedder or a cross-encoder, compiled: vectors of texts, or scores of pairs."""

import threading
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import openvino as ov

from ovgenai.errors import ModelError
from ovgenai.families.scoring.pooling import MODES, Pooling
from ovgenai.media.pages import open_pages
from ovgenai.package import manifest
from ovgenai.package.manifest import Package
from ovgenai.runtime.device.options import LoadOptions
from ovgenai.runtime.device.placement import BACKBONE, ENCODER
from ovgenai.runtime.tasks.scoring.encoder import IDLE_SECONDS, Encoder, EncoderInput, GuardedEncoder
from ovgenai.runtime.tasks.scoring.pictures import PictureModel
from ovgenai.runtime.text.checks import check_length, check_texts
from ovgenai.runtime.text.text_tokenizer import TextTokenizer
from ovgenai.settings import Settings

_TEXTS_AT_ONCE = 4096


class Encoded(NamedTuple):
    values: list[np.ndarray]
    truncated: list[bool]
    """For each text, whether it was too long for the model."""
    tokens: int
    """How many tokens were run in all."""


def usual_length(package: Package) -> int:
    """The tokens to which its makers cut a text."""
    context = package.decoder.context_length
    stated = Settings.read(package.folder / "tokenizer_config.json", optional=True).values.get("model_max_length")
    return min(context, Pooling.read(package.folder).max_length or (stated if isinstance(stated, int) else context))


def vector_width(package: Package) -> int:
    """The length of an embedder's vectors, which only its graph tells."""
    graph = package.read_graph(ov.Core(), package.components[0])
    return int(graph.output(0).get_partial_shape()[-1].get_length()) * len(Pooling.read(package.folder).modes)


class TextModel:
    def __init__(
        self, package: Package, options: LoadOptions, max_length: int | None = None, idle_seconds: float = IDLE_SECONDS
    ) -> None:
        self.pooling = Pooling.read(package.folder)
        self.tokenizer = TextTokenizer(package.folder / "tokenizer.json")
        check_length(max_length, package.decoder.context_length)
        self.max_length = max_length or usual_length(package)
        role = BACKBONE if manifest.BACKBONE in package.components else ENCODER
        self.encoder = GuardedEncoder(package, options, role, idle_seconds)
        self.compiler = self.encoder.compiler
        self._package = package
        self._options = options
        self._pictures: PictureModel | None = None
        self._loading = threading.Lock()

    @property
    def pictures(self) -> PictureModel:
        """The picture tower, which is compiled when it is first needed."""
        with self._loading:
            if self._pictures is None:
                pictures = PictureModel(self._package, self._options)
                self._package.check_not_replaced()
                self._pictures = pictures
            return self._pictures

    def profile(self) -> list[dict[str, Any]]:
        """The rows of both towers, slowest first."""
        rows = self.compiler.profile() + (self._pictures.compiler.profile() if self._pictures else [])
        return sorted(rows, key=lambda row: -row["ms"])

    def encode(
        self,
        texts: Any,
        read: Callable[[np.ndarray], np.ndarray],
        *,
        query: str | None = None,
        prompt: str = "",
        most_rows: int | None = None,
        cancel: threading.Event | None = None,
    ) -> Encoded:
        """Encodes each text by itself, or as the second of a pair after `query`."""
        texts = [self._cleaned(prompt + text) for text in check_texts(texts)]
        encode = partial(self.tokenizer.encode_plain, needed=self.max_length)
        first = [] if query is None else encode([self._cleaned(*check_texts([query], "query"))])
        frame = self.tokenizer.frame(len(first) + 1)
        results: list[np.ndarray] = []
        cut: list[bool] = []
        tokens = 0
        room = self.max_length - sum(part is None for part, _, _ in frame)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            groups = [[*first, ids] for ids in encode(texts[start : start + _TEXTS_AT_ONCE])]
            cut += [sum(map(len, group)) > room for group in groups]
            rows = [_framed(frame, truncated(group, room), read) for group in groups]
            tokens += sum(len(row.ids) for row in rows)
            results += self.encoder.run(partial(Encoder.encode, rows=rows, most_rows=most_rows, cancel=cancel))
        if count := sum(cut):
            message = f"{count} of {len(texts)} texts were cut to the model's {self.max_length} tokens."
            warnings.warn(message, stacklevel=3)
        return Encoded(results, cut, tokens)

    def logits(
        self, query: str, texts: Any, most_rows: int | None = None, cancel: threading.Event | None = None
    ) -> tuple[np.ndarray, list[bool]]:
        """A cross-encoder's logits, and which pairs were cut. Of two labels, the second is "relevant"."""
        encoded = self.encode(texts, lambda states: states[0], query=query, most_rows=most_rows, cancel=cancel)
        return np.array([row[-1] - row[:-1].sum() for row in encoded.values], np.float64), encoded.truncated

    def _cleaned(self, text: str) -> str:
        """The text, lower-cased if the model wants that."""
        return text.lower() if self.pooling.lower_case else text


def truncated(group: list[np.ndarray], room: int) -> list[np.ndarray]:
    """Cuts one text or two to `room` tokens. As in transformers, the longer gives way first."""
    if len(group) == 1:
        return [group[0][:room]]
    shorter = int(len(group[0]) > len(group[1]))
    kept = min(len(group[shorter]), room // 2)
    return [ids[: kept if index == shorter else room - kept] for index, ids in enumerate(group)]


def _framed(
    frame: Sequence[tuple[int | None, int, int]], group: list[np.ndarray], read: Callable[[np.ndarray], np.ndarray]
) -> EncoderInput:
    parts = [np.array([token]) if part is None else group[part] for part, token, _ in frame]
    return EncoderInput(
        np.concatenate(parts), read, np.repeat([kind for _, _, kind in frame], [len(ids) for ids in parts])
    )


def smoke_run(package: Package) -> None:
    options = LoadOptions(precision="f32")
    model = TextModel(package, options)
    one, other = model.encode(["Hello", "The ship sails at dawn."], MODES[model.pooling.modes[0]]).values
    if np.array_equal(one, other):
        raise ModelError("The model gives two unrelated texts the same result. It may need code that ovgenai lacks.")
    if manifest.VISION in package.components:
        PictureModel(package, options).encode(open_pages(np.zeros((32, 32, 3), np.uint8), "A picture"), 1, None)
