"""Places and names that many tests use."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
PHOTO = ROOT / "samples" / "coffee.jpg"
