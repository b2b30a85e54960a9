"""Finding, downloading and reading checkpoints, and merging fine-tunes into them."""
