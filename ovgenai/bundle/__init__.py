"""A folder that installs and serves one model on a machine with no network."""
