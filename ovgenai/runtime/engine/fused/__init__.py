"""The fused step: a decoder graph lowered to one native function on the CPU."""
