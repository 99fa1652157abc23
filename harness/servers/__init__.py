"""Finding, starting and stopping PostgreSQL and Redis, and a run's place on them."""
