"""JSON schemas: reading them, relaxing them to what a grammar can enforce, and checking the rest."""
