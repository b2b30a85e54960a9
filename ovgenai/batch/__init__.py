"""Many requests from a file or a folder, to a file that a later run can go on with."""
