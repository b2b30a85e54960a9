"""What each kind of package does with a request. The five task folders do not import each other."""
