"""Inference: from a package and a request to tokens."""
