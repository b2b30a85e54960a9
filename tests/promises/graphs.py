"""What each tiny checkpoint's saved graphs are like, so that none changes without a new `GRAPH_REVISION`.

`python -m tests.promises.graphs [NAME...]` records them. It changes a record only once the revision has been raised.
Where the tiny checkpoint changed and the exporter did not, delete its line in graphs.yaml first.
"""

import math
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from blake3 import blake3

import ovgenai
from ovgenai.package.manifest import GRAPH_REVISION
from ovgenai.package.tensors import TensorFiles
from tests.support import catalogue
from tests.support.families import unbuilt

RECORD = Path(__file__).with_suffix(".yaml")
CASES = [
    *(f"{name} auto" for name in catalogue.BUILDERS if name not in unbuilt.OTHERS),
    *(f"{name} {weights}" for name in ("llama", "granitemoe") for weights in ("f32", "f16", "int4")),
]
_FLOATS = {"f32": np.float32, "f16": np.float16}


def _noise(files, name, rows=slice(None)):
    """Stands in for a checkpoint's tensors, whose random values depend on torch and on the CPU."""
    shape = files.shape(name)
    if not shape:  # a limit or a scale, which is not random
        return files.read_as_saved(name).astype(np.float32)
    values = np.frombuffer(blake3(name.encode()).digest(math.prod(shape)), np.int8).reshape(shape)
    return (values[rows] / 256).astype(np.float32)


def _checksum(values):
    """A sum that tells order, and values as small as an epsilon, but hardly the last bit, in which CPUs differ."""
    spread = np.arcsinh(1e6 * np.nan_to_num(values.astype(np.float64), posinf=1e39, neginf=-1e39))
    return float(spread @ np.cos(np.arange(len(values))) / math.sqrt(len(values) or 1))


def sample(checkpoint, weights, folder):
    """A digest of the graphs' nodes, edges and integers, and a checksum of their floats. Node names do not count."""
    with (
        mock.patch.object(TensorFiles, "read", _noise),
        mock.patch("ovgenai.pipelines.exporting.smoke_run"),
        mock.patch("ovgenai.export.exporter.converting_tokenizer", lambda *_: nullcontext()),
    ):
        ovgenai.export_model(checkpoint, folder, weights=weights, progress=False)
    digest = blake3()
    sums = []
    for path in sorted(folder.glob("*.xml")):
        constants = path.with_suffix(".bin").read_bytes()
        net = ElementTree.parse(path).getroot()
        for edges in list(net.iter("edges")):  # Windows saves them in another order
            edges[:] = sorted(edges, key=lambda edge: sorted(edge.items()))
        for element in (each for part in ("layers", "edges") for each in net.find(part).iter()):
            if element.tag == "layer":
                del element.attrib["name"]
            if element.tag == "data" and "offset" in element.attrib and "size" in element.attrib:
                start = int(element.attrib.pop("offset"))
                data = constants[start : start + int(element.get("size"))]
                if kind := _FLOATS.get(element.get("element_type")):
                    sums.append(_checksum(np.frombuffer(data, kind)))
                else:
                    digest.update(data)
            digest.update(repr((element.tag, sorted(element.attrib.items()), (element.text or "").strip())).encode())
    return [digest.hexdigest(8), round(float(sums @ (2 + np.cos(np.arange(len(sums))))), 4)]


def is_same(one, other):
    return one[0] == other[0] and one[1] == pytest.approx(other[1], abs=0.02)


def recorded():
    return yaml.safe_load(RECORD.read_bytes())


def _record(names):
    before = recorded()
    now = {}
    with tempfile.TemporaryDirectory() as work:
        for case in CASES:
            name, weights = case.split()
            if names and name not in names:
                continue
            (source := Path(work, case)).mkdir()
            now[case] = sample(catalogue.BUILDERS[name](source), weights, Path(work, f"{case} out"))
    changed = [case for case in now if not is_same(now[case], before["graphs"].get(case, now[case]))]
    if changed and before["revision"] >= GRAPH_REVISION:
        sys.exit(f"The graphs of {', '.join(changed)} have changed. Raise GRAPH_REVISION first.")
    record = {"revision": GRAPH_REVISION, "graphs": before["graphs"] | now}
    RECORD.write_text(yaml.safe_dump(record, default_flow_style=None), "utf-8")


if __name__ == "__main__":
    _record(sys.argv[1:])
