# For two seconds, one cache command in five fails.
extends: ci
duration: 6s
ttl: 4s
faults:
  - {kind: cache_errors, share: 20%, at: 500ms, for: 2s}
