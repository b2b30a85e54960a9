"""From a package and a request to tokens."""
