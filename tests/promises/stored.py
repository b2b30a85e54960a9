"""Packages as a release wrote them, kept without their weights, and the answers that this release gave.

`python -m tests.promises.stored NAME...` stores tiny checkpoints under the current format's version. An archive that
exists is a promise, and is never written again.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from blake3 import blake3

import ovgenai

HERE = Path(__file__).parent
_LEAST = 32
"""Smaller constants belong to a graph's structure."""
_PIXELS = (np.arange(150 * 200 * 3).reshape(150, 200, 3) ** 2 // 4001 % 256).astype(np.uint8)
_SAMPLES = (np.arange(16000) ** 2 // 300 % 200 / 400 - 0.25).astype(np.float32)


def _fill(folder, numbers):
    for graph in folder.glob("openvino_*model.xml"):
        data = bytearray(graph.with_suffix(".bin").read_bytes())
        for constant in ElementTree.parse(graph).iterfind(".//layer[@type='Const']/data[@element_type='f32']"):
            start, size = int(constant.get("offset")), int(constant.get("size"))
            if size >= 4 * _LEAST:
                data[start : start + size] = numbers(start, size // 4).astype("<f4").tobytes()
        graph.with_suffix(".bin").write_bytes(data)


def _noise(seed, count):
    return np.frombuffer(blake3(str(seed).encode()).digest(count), np.int8) / 256


def answer(folder):
    task, load = json.loads((folder / "ovgenai.json").read_bytes()).get("task", "generation"), {"precision": "f32"}
    if task == "transcription":
        options = {"language": "en", "max_new_tokens": 8, "fallback_temperatures": (), "no_speech_threshold": None}
        heard = ovgenai.WhisperPipeline(folder, **load).generate(_SAMPLES, vad_filter=False, **options)
        return [*heard.token_ids[0], *heard.scores]
    if task == "translation":
        said = ovgenai.TranslationPipeline(folder, **load).generate(["The cat"], max_new_tokens=8, logprobs=1)
        return [*said.token_ids[0], *said.scores]
    if task == "reranking":
        return [score for _, score in ovgenai.TextRerankPipeline(folder, **load).rerank("cat", ["a dog", "the cat"])]
    if task == "ranking":
        ranked = ovgenai.RankingSession(folder, **load).run({"state": "cat", "candidates": ["a dog", "the cat"]})
        return [each["probability"] for each in ranked["ranked"]]
    images = [_PIXELS] * (folder / "openvino_vision_model.xml").exists()
    result = ovgenai.VLMPipeline(folder, **load).generate("What?", images, max_new_tokens=8, logprobs=1)
    return [number for token in result.logprobs[0] for number in (token.token, token.logprob)]


def restore(archive, folder):
    """Returns the answer that was stored."""
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    _fill(folder, _noise)
    return json.loads((folder / "answer.json").read_bytes())


def _store(name):
    from ovgenai.package.manifest import FORMAT_VERSION, write_manifest
    from tests.support import catalogue

    with tempfile.TemporaryDirectory() as work:
        (source := Path(work, "in")).mkdir()
        folder = ovgenai.export_model(catalogue.BUILDERS[name](source), Path(work, "out"), weights="f32")
        manifest = json.loads((folder / "ovgenai.json").read_bytes())
        (folder / "ovgenai.json").unlink()
        _fill(folder, _noise)
        write_manifest(folder, manifest | {"source": {"model": name, "revision": "0"}})
        (folder / "answer.json").write_text(json.dumps(answer(folder)), "utf-8")
        _fill(folder, lambda _, count: np.zeros(count))
        with tarfile.open(HERE / f"format-{FORMAT_VERSION}-{name}.tar.xz", "x:xz") as files:
            for path in sorted(folder.iterdir()):
                files.add(path, path.name)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        _store(each)
