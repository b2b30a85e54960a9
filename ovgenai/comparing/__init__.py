"""A/B comparison: what a change of weights or settings does to a model on its user's questions."""
