"""Finding and importing strategies, and planning their runs."""
