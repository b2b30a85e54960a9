"""Choosing tokens: the decode loop, sampling, beam search and structured output."""
