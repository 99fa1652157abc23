"""`races` on a service: its processes run unchanged, and their calls are held at the proxies."""
