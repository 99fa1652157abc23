# For a second, one cache command in five fails.
extends: ci
duration: 4s
ttl: 3s
faults:
  - {kind: cache_errors, share: 20%, at: 250ms, for: 1s}
