"""Building blocks for OpenVINO graphs, and passes over finished ones."""
