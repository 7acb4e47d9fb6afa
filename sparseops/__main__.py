"""`python -m sparseops`, which is the `sparseops` command."""

import sys

from sparseops._cli import main

if __name__ == "__main__":
    sys.exit(main())
