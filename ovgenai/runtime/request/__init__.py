"""What a request takes and returns: its config, adapters, results and metrics."""
