"""What a run leaves behind. docs/results.md describes the format."""
