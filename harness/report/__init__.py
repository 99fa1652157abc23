"""Showing, comparing and gating stored results."""
