"""Looks at the live servers, beside the load."""
