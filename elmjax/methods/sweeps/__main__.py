"""A further worker for the sweep in a folder. The one that started it writes the results."""

import sys
from contextlib import suppress
from pathlib import Path

from elmjax.methods.sweeps.running import help_with

with suppress(KeyboardInterrupt):
    help_with(Path(sys.argv[1]), progress=sys.argv[2] == "True")
