# Redis is unreachable for a second, and comes back with its data.
extends: ci
duration: 4s
ttl: 3s
faults:
  - {kind: cache_outage, at: 250ms, for: 1s}
