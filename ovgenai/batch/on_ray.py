"""The same job on Ray Data, with one pipeline for each actor. Ray runs a lost actor's items again."""

import json
from collections.abc import Generator, Iterable
from dataclasses import asdict
from typing import Any

import numpy as np

from ovgenai.batch.answering import Job, rows_here
from ovgenai.batch.cluster import connected
from ovgenai.batch.items import Item
from ovgenai.pipelines.vlm import VLMPipeline

_ITEMS_A_TASK = 8


class _Answerer:
    def __init__(self, job: Job, model: str, load: dict[str, Any]) -> None:
        self._job, self._pipeline = job, VLMPipeline(model, **load)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, list[str]]:
        items = [Item(**json.loads(item)) for item in batch["item"]]
        return {"row": list(rows_here(self._job, items, self._pipeline))}


def rows_from_ray(
    job: Job, items: Iterable[Item], model: str, load: dict[str, Any], address: str, workers: int | None
) -> Generator[str, None, None]:
    """In any order."""
    with connected(address) as ray:
        ray.data.DataContext.get_current().enable_progress_bars = False
        alive = (node["Resources"] for node in ray.nodes() if node["Alive"])
        nodes = [resources["CPU"] for resources in alive if resources.get("CPU")] or [1]
        count = workers or len(nodes)
        cores = min(nodes) / -(-count // len(nodes))
        cores = int(cores) or cores  # Ray takes a fraction only below one
        texts = [json.dumps(asdict(item)) for item in items]
        rows = ray.data.from_items(texts, override_num_blocks=-(-len(texts) // _ITEMS_A_TASK)).map_batches(
            _Answerer,
            fn_constructor_args=(job, model, {"threads": max(1, int(cores)), **load, "progress": False}),
            compute=ray.data.ActorPoolStrategy(size=count),
            num_cpus=cores,
            batch_size=None,
        )
        for batch in rows.iter_batches(batch_size=None):
            yield from batch["row"]
