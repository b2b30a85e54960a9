"""Other forms of a package, and reports on one."""
