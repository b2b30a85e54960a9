"""The kernels of the fused step, for Numba. Only the process that compiles them imports this package."""
