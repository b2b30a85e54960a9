"""Packages in memory and optimum-cli folders, and the report that `inspect` gives of a package."""
