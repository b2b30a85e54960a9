"""Machine translation with Marian."""
