"""Pure functions from a stored history to its figures and verdicts."""
