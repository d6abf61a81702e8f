"""From the user's settings and recipes to the plan of a run."""
