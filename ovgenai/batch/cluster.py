"""Joins a Ray cluster, or starts one on this machine that talks to no other."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from ovgenai.errors import Error, InputError, last_line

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
