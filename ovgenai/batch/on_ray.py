"""A batch job on Ray Data, with one pipeline for each actor. Ray runs a lost actor's items again.

The job joins a cluster, or starts one on this machine that talks to no other.
"""

import json
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any
from unittest import mock

import numpy as np

from ovgenai.batch.answering import BatchSettings, rows_here
from ovgenai.batch.items import Item
from ovgenai.errors import Error, InputError, last_line
from ovgenai.pipelines.vlm import VLMPipeline

LOCAL = "local"


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Gives the module `ray`. A program that has called `ray.init` itself keeps its cluster."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == LOCAL:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this keeps it on loopback
    try:
        import ray
        import ray.data  # noqa: F401  (it has requirements of its own)
    except ImportError as error:
        raise InputError('Ray is not installed. Install ovgenai with its extra: pip install ".[ray]"') from error
    is_ours = not ray.is_initialized()
    try:
        if is_ours:
            # Ray's API server asks the cloud providers' metadata services where it runs, even with usage statistics
            # and the dashboard off. Nothing here needs it.
            with mock.patch("ray._private.node.Node.start_api_server"):
                ray.init(address, include_dashboard=False, log_to_driver=False, logging_level="error")
        yield ray
    except (ray.exceptions.RayError, ConnectionError) as error:
        raise Error(
            f"Ray failed at {address}: {last_line(error)} Finished rows are kept; run again to go on."
        ) from error
    finally:
        if is_ours:
            ray.shutdown()


_ITEMS_A_TASK = 8


class _Answerer:
    def __init__(self, job: BatchSettings, model: str, load: dict[str, Any]) -> None:
        self._job = job
        self._pipeline = VLMPipeline(model, **load)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, list[str]]:
        items = [Item(**json.loads(item)) for item in batch["item"]]
        return {"row": list(rows_here(self._job, items, self._pipeline))}


def rows_from_ray(
    job: BatchSettings, items: Iterable[Item], model: str, load: dict[str, Any], address: str, workers: int | None
) -> Generator[str, None, None]:
    """Answers the items on Ray, and yields their output rows in any order."""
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
