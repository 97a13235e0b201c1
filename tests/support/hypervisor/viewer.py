"""vmtop's command line, with timeouts that allow for an agent on an emulated host."""

import sys

from vmtop.cli import live
from vmtop.cli.main import main

if __name__ == "__main__":
    live.START_S = live.SILENCE_S = 300
    sys.exit(main())
