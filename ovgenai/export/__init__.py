"""From a checkpoint to a package."""
