"""Measurements of stalebench itself. docs/performance.md and docs/ci.md have their results."""
