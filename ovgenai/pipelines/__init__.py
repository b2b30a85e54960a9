"""The public classes and functions: thin layers over export and the runtime."""
