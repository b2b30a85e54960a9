"""Gives the graphs that optimum-intel traces the interface of a package's, for the runtime and the exporter alike."""
