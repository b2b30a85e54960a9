"""The two ways from a checkpoint to graphs: built natively, or traced by optimum-intel."""
