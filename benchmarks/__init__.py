"""Side-by-side runs of ovgenai and its peers. Run `python -m benchmarks --help` in the checkout."""
