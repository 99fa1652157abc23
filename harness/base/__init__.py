"""Errors, units and limits, which everything else uses."""
