"""One file for each paper's network, the parts that they share, and their table."""
