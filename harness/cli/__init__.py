"""The command line, and what each command does."""

from harness.cli.app import main

__all__ = ["main"]
