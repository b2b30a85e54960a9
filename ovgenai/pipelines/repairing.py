"""Repairs at load what an earlier release saved wrongly. The package's files stay as they are.

In graph revision 1, SmolVLM and Idefics3 count the rows and columns of patches 0, 0, 1, 2. So a built encoder lacks the
position embeddings of the last row and column. A traced one has them all, and only looks up the wrong ones.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openvino as ov
from blake3 import blake3

from ovgenai.errors import ModelError
from ovgenai.export.options import local_folder
from ovgenai.families.multimodal.idefics3 import position_ids
from ovgenai.graphs.ops import f32, i64
from ovgenai.graphs.surgery import rewire
from ovgenai.package.manifest import VISION, Package
from ovgenai.settings import Settings

_TABLE = "model.vision_model.embeddings.position_embedding.weight"


def repaired(package: Package) -> Package:
    """`package`, or where it may have a known fault, a view of it that reads its graphs without that fault."""
    if package.graph_revision > 1 or package.manifest.get("family", str) not in ("idefics3", "smolvlm"):
        return package
    return _WithRightPositions(package.folder, package.manifest, package.in_memory)


@dataclass(frozen=True)
class _WithRightPositions(Package):
    """A package whose position table is repaired at load.

    Its fingerprints are its own, so that nothing that was computed with the wrong positions is used again.
    """

    @property
    def fingerprint(self) -> str:
        return blake3(f"repaired {super().fingerprint}".encode()).hexdigest()

    def whole_fingerprint(self) -> str:
        return blake3(f"repaired {super().whole_fingerprint()}".encode()).hexdigest()

    def read_graph(self, core: ov.Core, component: str) -> ov.Model:
        graph = super().read_graph(core, component)
        if component == VISION:
            self._repair(graph)
        return graph

    def _repair(self, encoder: ov.Model) -> None:
        vision = Settings.read(self.folder / "config.json").section("vision_config")
        trained = vision.count("image_size", 224) // vision.count("patch_size", 32)
        for node in encoder.get_ordered_ops():
            if node.get_type_name() != "Constant" or len(node.shape) < 2 or node.shape[0] != 1:
                continue
            patches = math.isqrt(node.shape[1])
            if patches < 2 or patches**2 != node.shape[1]:
                continue
            saved = node.data[0]
            wrong = _wrong_ids(patches, trained)
            right = position_ids(patches, trained)
            if np.array_equal(saved, wrong):
                rewire(node.output(0), i64(right[None]))
            elif saved.ndim == 2 and (table := self._whole_table(saved, wrong, trained)) is not None:
                rewire(node.output(0), f32(table[right][None]))

    def _whole_table(self, saved: np.ndarray, wrong: np.ndarray, trained: int) -> np.ndarray | None:
        """The table of which `saved` holds the rows `wrong`. None if `saved` was not picked in that way."""
        table = np.zeros((trained**2, saved.shape[1]), saved.dtype)
        table[wrong] = saved
        if not np.array_equal(table[wrong], saved):
            return None
        original = _checkpoint_table(self.manifest.section("source"))
        if original is not None and original.shape == table.shape and np.array_equal(original[wrong], saved):
            return original
        return _filled(table.reshape(trained, trained, -1), np.unique(wrong % trained)).reshape(table.shape)


def _wrong_ids(patches: int, trained: int) -> np.ndarray:
    """The position embedding that graph revision 1 gave each patch."""
    buckets = np.floor(np.arange(patches) / patches * (1 - 1e-6) * trained).astype(np.int64)
    return (buckets[:, None] * trained + buckets).ravel()


def _filled(grid: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A square `grid` of which only the rows and columns `known` are set, with the others filled in.

    Each lies on the line through its two nearest known neighbours. Trained tables are smooth: in SmolVLM-256M that is
    19% off, and a copy of the nearest 51%.
    """
    shares = np.zeros((len(grid), len(grid)), grid.dtype)
    for place in range(len(grid)):
        neighbours = known[np.argsort(np.abs(known - place), kind="stable")]
        near = neighbours[0]
        shares[place, near] = 1
        if len(neighbours) > 1:
            far = neighbours[1]
            shares[place, far] = (place - near) / (far - near)
            shares[place, near] -= shares[place, far]
    return np.einsum("ri,cj,ijh->rch", shares, shares, grid, optimize=True)


def _checkpoint_table(source: Settings) -> np.ndarray | None:
    """The position embeddings of a package's source, if that is on this machine. Nothing is downloaded."""
    with suppress(ImportError, ModelError, OSError):  # a machine that only runs packages lacks these libraries
        from huggingface_hub import try_to_load_from_cache

        from ovgenai.export.checkpoints.checkpoint import Checkpoint

        model = source.get("model", str)
        folder = local_folder(model)
        if not folder:
            config = try_to_load_from_cache(model, "config.json", revision=source.get("revision", str))
            folder = Path(config).parent if isinstance(config, str) else None
        if folder and _TABLE in (checkpoint := Checkpoint(folder)):
            return checkpoint.read(_TABLE)
    return None
