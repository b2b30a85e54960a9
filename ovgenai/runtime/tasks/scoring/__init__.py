"""Ranking, decisions and embeddings: forward passes alone, with nothing generated."""
