"""What a model says about inputs: its scores, its confidence, and whether it knows them."""
