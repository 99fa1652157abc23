# Redis is unreachable for a second, and comes back with its data.
extends: ci
duration: 6s
ttl: 4s
faults:
  - {kind: cache_outage, at: 500ms, for: 1s}
