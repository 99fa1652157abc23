"""The seam on the wire: proxies for Redis and PostgreSQL that hand every call of any client to a tap."""
