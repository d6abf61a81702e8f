"""How well a model does: metrics, robustness, plots and the report."""
