"""The package's lazy exports."""

import subprocess
import sys


def test_the_constants_load_alone_and_public_names_on_first_use():
    script = """
import sys
import physics.constants
assert not {"jax", "numpy", "lazy_loader"} & set(sys.modules)
assert "unpack" in dir(physics) and not hasattr(physics, "no_such_name")
assert physics.Constants is physics.constants.Constants and "jax" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
