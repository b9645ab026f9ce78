"""The kind of device that the model's code is traced for."""

import jax

# Dry runs and tests name an accelerator here, before anything is traced. They have only CPUs.
override: str | None = None


def is_cpu() -> bool:
    return (override or jax.default_backend()) == "cpu"
