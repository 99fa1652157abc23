"""Pooling repeats, telling runs apart, and the gate."""
