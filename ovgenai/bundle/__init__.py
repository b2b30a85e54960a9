"""A folder that installs and serves models on a machine with no network."""
