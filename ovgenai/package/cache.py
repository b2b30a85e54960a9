"""The cache folder, for exported packages and compiled models."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    chosen = os.environ.get("OVGENAI_CACHE")
    return Path(chosen).expanduser().resolve() if chosen else user_cache_path("ovgenai", appauthor=False)
