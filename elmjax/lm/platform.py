"""The kind of device that the model's code is traced for."""

import jax

# A dry run names an accelerator here, before anything is traced. It has only CPU devices.
pretended: str | None = None


def is_cpu() -> bool:
    return (pretended or jax.default_backend()) == "cpu"
