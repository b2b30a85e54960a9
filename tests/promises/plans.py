"""Sample resize plans and prompt layouts of every vision family.

A package stores its graphs, but the installed family code makes their inputs and lays out the prompt. If that changed,
stored packages would still open and would answer differently. `python -m tests.promises.plans` adds the samples that
plans.yaml lacks. One that is there is a promise, and is never written again.
"""

import tempfile
import zlib
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import yaml

import ovgenai
from ovgenai.families.multimodal.gemma3 import Gemma3Vision
from ovgenai.families.processing.plans import Tile
from ovgenai.families.registry import read_modalities
from ovgenai.graphs.pixels import HostOps
from ovgenai.media.images import Size
from ovgenai.media.video import Video
from tests.support import catalogue

RECORD = Path(__file__).with_name("plans.yaml")
_HEADER = """\
# What the families made of the tiny checkpoints' settings; see plans.py. Pairs are width x height.
# In a layout, [n] is n visual tokens, followed by the checksum of their positions unless those count up from 0.
"""
_SIZES = (Size(40, 50), Size(110, 330), Size(450, 170))


def _checksum(numbers):
    return f"#{zlib.crc32(np.asarray(numbers, '<i8').tobytes()):08x}"


def _pairs(sizes):
    return " ".join(f"{width}x{height}" for height, width in sizes)


def _tiles(plan):
    for (grid, sizes), run in groupby(plan.tiles, lambda tile: (tile.grid, tile.sizes or plan.sizes)):
        yield f"{','.join(str(tile.index) for tile in run)} give {_pairs([grid])} tokens from {_pairs(sizes)}"


def _layout(family, layout):
    for is_visual, run in groupby(layout, lambda part: isinstance(part, Tile)):
        if is_visual:
            count = (positions := family.positions(list(run))).shape[1]
            yield f"[{count}]" if np.array_equal(positions, [range(count)]) else f"[{count} {_checksum(positions)}]"
        else:
            yield from run


def _sample(family, plan, layout):
    sample = {"tiles": "; ".join(_tiles(plan)), "layout": "".join(_layout(family, layout))}
    return sample | ({"order": f"{len(plan.order)} rows {_checksum(plan.order)}"} if plan.order else {})


def _host_inputs(family, size):
    """What host preprocessing feeds the stored encoder for the first tile. Its values are held to transformers'."""
    steps, ops = family.preprocessing, HostOps(family.preprocessing.kernel)
    tiles = family.plan(size, "native").cut(partial(steps.tiles, ops, np.zeros((1, *size, 3), np.uint8)))
    inputs = {name: np.asarray(value) for name, value in steps.encoder_inputs(ops, tiles[0]).items()}
    return {name: f"{value.dtype} {list(value.shape)}" for name, value in inputs.items()}


def samples(folder):
    modalities = read_modalities(folder)
    family, video, audio = modalities.pictures, modalities.video, modalities.audio
    found = {"tags": modalities.tags | {"label": family.label(1)}, "host": _host_inputs(family, _SIZES[1])}
    plans = {f"{_pairs([size])} {how}": family.plan(size, how) for size in _SIZES for how in ("reference", "native")}
    if isinstance(family, Gemma3Vision):
        plans["pan and scan"] = family.pan_and_scan(_SIZES[1], None)
    found |= {case: _sample(family, plan, family.layout(plan)) for case, plan in plans.items()}
    clip = Video("", Size(60, 60), 3 * np.arange(2 * video.depth), 2.0, None, 3.0 * video.depth, stride=3)
    plan = video.plan(clip.size, "native", None, len(clip))
    found["video"] = _sample(family, plan, video.layout(plan, clip, [0, 1]))
    if audio:
        found["audio"] = {"83 s": str([[*map(int, segment)] for segment in audio.plan(83 * 16000)])}
    return found


def recorded():
    return yaml.safe_load(RECORD.read_bytes())


if __name__ == "__main__":
    record = recorded()
    for name, build in catalogue.VISION.items():
        with tempfile.TemporaryDirectory() as work:
            (source := Path(work, "checkpoint")).mkdir()
            package = ovgenai.export_model(build(source), Path(work, "package"), weights="f32")
            record[name] = samples(package) | record.get(name, {})
    text = yaml.safe_dump(record, sort_keys=False, allow_unicode=True, width=10_000)
    RECORD.write_text(_HEADER + text, "utf-8", newline="\n")
