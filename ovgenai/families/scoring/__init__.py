"""Embedders, rerankers and scoring heads."""
