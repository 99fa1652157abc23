# The change feed's connection is terminated and stays away for a second.
extends: ci
duration: 4s
ttl: 3s
faults:
  - {kind: feed_outage, at: 250ms, for: 1s}
