"""A user's own HTTP service: its database, its processes and its requests. Load runs and races both build on this."""
