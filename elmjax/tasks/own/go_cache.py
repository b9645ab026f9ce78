"""Go compiles its standard library for whoever has no cache of it, which takes many seconds.

A cache that candidates could write would let one spoil another's build. So the usual packages are
compiled once, outside the sandbox, and each candidate's own cache starts with links to them.
"""

import subprocess
from contextlib import suppress
from pathlib import Path

from elmjax.sandbox import toolchains

PACKAGES = """
    bufio container/heap container/list encoding/json flag fmt maps math/big math/bits math/cmplx
    math/rand os regexp slices sort strconv strings sync time
"""
OWN_CACHE = ".cache/go-build"  # Go looks there, in the home folder.


def prepare() -> tuple[list[str], dict[str, str]]:
    """The paths that the sandbox must read, and the targets of the links by their names."""
    from physics.cache import cache_folder  # It loads jax.

    if not (caches := cache_folder()):
        return [], {}
    (home := caches / "go").mkdir(exist_ok=True)
    environment = {"HOME": str(home), "PATH": toolchains.access_for(["go"]).path}
    command = ["go", "list", "-e", "-export", "-deps", *PACKAGES.split()]
    with suppress(OSError, subprocess.TimeoutExpired):  # Then each candidate compiles them.
        subprocess.run(command, env=environment, cwd=home, capture_output=True, timeout=600)
    entries = Path(home, OWN_CACHE).glob("??/*")
    return [str(home)], {str(path.relative_to(home)): str(path) for path in entries}
