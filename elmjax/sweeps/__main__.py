"""A further worker for the sweep in a folder. The one that started it writes the results."""

import signal
import sys
from pathlib import Path

from elmjax.runtime.signals import keep_deadline
from elmjax.sweeps.sweep import run_worker

# Ctrl-C reaches the starter too, which sends SIGTERM. A second stop would break into the clean-up.
signal.signal(signal.SIGINT, lambda number, frame: None)
keep_deadline()
run_worker(Path(sys.argv[1]), progress=sys.argv[2] == "True")
