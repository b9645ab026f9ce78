"""Finds out what this machine has. The sandbox is not asked what it can do: it is tried."""

import os
import platform
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import replace
from importlib import metadata
from itertools import starmap
from pathlib import Path

from elmjax.core import Outcome, Status
from elmjax.runtime.hosts.cluster import place
from elmjax.sandbox.limits import Limits
from elmjax.sandbox.pool import Returned, Sandbox
from elmjax.store.folder import current_versions
from physics.machine import cores

OTHERS = ("orbax-checkpoint", "transformers", "optuna", "fsspec")
EXTRAS = {
    "tpu": ("libtpu",),
    "cuda": ("jax-cuda12-plugin", "jax-cuda13-plugin"),
    "gcs": ("gcsfs",),
    "notebooks": ("ipykernel",),
    "trading": ("arch",),
    "brax": ("brax",),
}
HARNESS = "elmjax.tasks.sodarace.harness"
LIMITS = Limits(seconds=30, steps=0, memory_mb=64, output_mb=1, processes=4)
# What each would do if it were let. All are harmless, and end by themselves.
ATTEMPTS = {
    "reading your files": "open({file!r}).read()",
    "writing your files": "open({file!r}, 'w').write('changed')",
    "opening a network socket": "import socket; socket.socket()",
    "signalling other processes": "import os; os.kill({pid}, 0)",
    "seeing your environment": "import os; os.environ['ELMJAX_DOCTOR']",
    "passing the time limit": "import time; time.sleep(3)",
    "passing the memory limit": "bytearray(256 << 20)",
    "passing the output limit": "import time; print('x' * (2 << 20), flush=True); time.sleep(0.1)",
}


def examine() -> dict[str, dict[str, str]]:
    versions = current_versions() | {name: _version(name) or "missing" for name in OTHERS}
    extras = {
        extra: next(
            (f"{n} {v}" for n in names if (v := _version(n))), f"pip install 'elmjax[{extra}]'"
        )
        for extra, names in EXTRAS.items()
    }
    return {"devices": _devices(), "versions": versions, "extras": extras, "sandbox": try_sandbox()}


def try_sandbox(limits: Limits = LIMITS) -> dict[str, str]:
    os.environ["ELMJAX_DOCTOR"] = "1"
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(Sandbox(HARNESS, limits, 1)) as slow,
            closing(Sandbox(HARNESS, replace(limits, seconds=0.5), 1)) as quick,
        ):
            (file := Path(folder, "private")).write_text("private")

            def attempt(name: str, body: str) -> Returned | Outcome:
                """On a busy machine, a short limit of time would stop any of them."""
                program = body.format(file=str(file), pid=os.getpid()) + "\nmake_walker = dict\n"
                return (quick if "time limit" in name else slow).run([program])[0]

            plain, *results = starmap(attempt, [("nothing", "pass"), *ATTEMPTS.items()])
    except RuntimeError as error:
        plain = Outcome(Status.ERROR, detail=str(error))
    finally:
        del os.environ["ELMJAX_DOCTOR"]
    if isinstance(plain, Outcome):  # Then every attempt would seem to have been stopped.
        return {"running a program": f"FAILS: {plain.detail}"}
    verdicts = ("NOT STOPPED" if isinstance(result, Returned) else "stopped" for result in results)
    return {"running a program": "works", **dict(zip(ATTEMPTS, verdicts, strict=True))}


def _devices() -> dict[str, str]:
    import jax

    from elmjax.lm import native
    from physics import engines
    from physics.cache import cache_folder

    rows = {"machine": f"{platform.platform()}, {cores()} cores"}
    try:
        devices = jax.local_devices()
    except RuntimeError as error:
        return rows | {"devices": f"NONE: {error}"}
    kinds = Counter(device.device_kind for device in devices)
    rows["host"] = "{} of {}".format(*place())
    rows["devices of this host"] = ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
    rows["devices of all hosts"] = str(jax.device_count())
    if limit := (devices[0].memory_stats() or {}).get("bytes_limit"):
        rows["memory of a device"] = f"{limit / 1e9:.1f} GB"
    rows["physics engine"] = engines.choose("auto", devices[0].platform)
    rows["model kernels"] = "native" if native.projects("float32") else "XLA"
    return rows | {"compiled code is kept in": str(cache_folder() or "no folder")}


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
