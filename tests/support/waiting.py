"""Waits for what another thread or process does."""

import gc
import time


def is_soon(condition, *, collecting=False):
    """With `collecting`, garbage is collected meanwhile."""
    deadline = time.monotonic() + (20 if collecting else 30)
    while not condition() and time.monotonic() < deadline:
        if collecting:
            gc.collect()
        time.sleep(0.02)
    return condition()
