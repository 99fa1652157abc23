"""Workloads: their keys, their files and the operations that they make."""
