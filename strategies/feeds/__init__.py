"""Readers of committed changes."""
