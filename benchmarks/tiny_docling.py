"""Writes the tests' tiny granite-docling, which has random weights, to the folder that is given."""

import sys
from pathlib import Path

from tests.support import catalogue

if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    catalogue.BUILDERS["docling"](folder)
