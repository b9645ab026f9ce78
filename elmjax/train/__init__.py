"""Losses on arrays, and trainers that tune a language model with them.

`__init__.pyi` lists the public interface. Names load on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
