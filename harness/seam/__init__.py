"""The one place that every call of a strategy to Redis or PostgreSQL passes through."""
