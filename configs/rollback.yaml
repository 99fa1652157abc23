# One write in five aborts after its UPDATE.
extends: ci
duration: 4s
ttl: 3s
faults:
  - {kind: rollback, share: 20%}
