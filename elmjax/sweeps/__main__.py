"""A further worker for the sweep in a folder. The one that started it writes the results."""

import signal
import sys
from pathlib import Path

from elmjax.runtime.signals import keep_deadline
from elmjax.sweeps.sweep import help_with

# Ctrl-C reaches the starter too, which sends SIGTERM. A second stop would break into the clean-up.
signal.signal(signal.SIGINT, lambda number, frame: None)
keep_deadline()
help_with(Path(sys.argv[1]), progress=sys.argv[2] == "True")
