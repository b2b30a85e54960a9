"""One module for each architecture: its graphs, its geometry and its prompt layout."""
