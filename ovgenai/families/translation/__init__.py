"""Translation families."""
