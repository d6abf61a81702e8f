"""How well a model does: metrics, robustness, plots and the report."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["plots"])  # Matplotlib is slow to import
