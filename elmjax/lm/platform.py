"""The kind of device that the model's code is traced for."""

import jax

# A dry run names an accelerator here, before anything is traced. It has only CPU devices.
override: str | None = None


def is_cpu() -> bool:
    return (override or jax.default_backend()) == "cpu"
