import sys

from ovgenai.cli import main

sys.exit(main())
