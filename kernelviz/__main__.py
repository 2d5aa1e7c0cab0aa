"""`python -m kernelviz`, for where the `kernelviz` command is not on the PATH."""

import sys

from kernelviz.cli import main

if __name__ == "__main__":
    sys.exit(main())
