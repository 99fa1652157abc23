# The change feed's connection is terminated and stays away for a second.
extends: ci
duration: 6s
ttl: 4s
faults:
  - {kind: feed_outage, at: 500ms, for: 1s}
