"""The live sampler and memory probe; and pure functions from a stored history to figures."""
