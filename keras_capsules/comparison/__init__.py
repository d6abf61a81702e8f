"""Several models on the same splits, with their statistics, tables, figures and methods."""
