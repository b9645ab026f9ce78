"""A batched spring-mass engine for two-dimensional walkers.

    batch = physics.pack(walkers)
    physics.simulate(batch, "flat", seconds=10.0).distance

`__init__.pyi` lists the public names. They load on first use, so that `physics.constants` can be
imported without jax.
"""

import sys


def __getattr__(name: str) -> object:
    # Attached on first use. A sandbox worker imports only `physics.constants`, and would start
    # several milliseconds later if it had to parse the stub.
    import lazy_loader

    get, _, names = lazy_loader.attach_stub(__name__, __file__)
    globals().update(__getattr__=get, __all__=names)
    return getattr(sys.modules[__name__], name)


def __dir__() -> list[str]:
    return list(sys.modules[__name__].__all__)
