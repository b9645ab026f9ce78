"""Evolve programs with language models.

`__init__.pyi` lists the public interface. Names load on first use, so importing this package
starts neither jax nor flax.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
