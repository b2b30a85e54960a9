"""Placing graphs on devices, compiling them, and pooling their infer requests."""
