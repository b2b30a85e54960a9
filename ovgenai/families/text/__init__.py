"""Decoder-only language model families."""
