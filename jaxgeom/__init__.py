"""Measure how language models reason: record hidden-state trajectories and analyse them.

Names load on first use, so that importing the kernels does not import the models.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
