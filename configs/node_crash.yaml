# Application nodes die one after another, as in a rough deploy.
extends: ci
duration: 4s
ttl: 3s
faults:
  - {kind: node_crash, at: 250ms, every: 500ms}
