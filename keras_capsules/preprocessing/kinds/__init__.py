"""`InputKind`, one file for each kind of input, and their table."""
